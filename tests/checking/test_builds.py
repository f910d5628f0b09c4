"""The check of real engines. Every other build in the tests is checked too, and a warning fails it."""

import numpy as np
import pytest

import trtdsl as td
from tests.checking.faulty import Mistaken, Rows, Stem, Twice, around
from tests.checking.test_bounds import HEADS, X, traced
from tests.support import ROOT, noise, python, relative_error
from trtdsl import backend, checking, nn
from trtdsl.graph.fingerprint import fingerprint

pytestmark = pytest.mark.gpu
IMAGE, PIXELS = td.Input("x", (2, 3, 32, 32)), noise(2, 3, 32, 32)


@pytest.fixture
def unguarded(monkeypatch):
    """Puts RTX's faults back."""
    if backend.fuses_soundly():
        pytest.skip("this back end has no known fault")
    monkeypatch.setattr(backend, "fuses_soundly", lambda: True)


def test_a_sound_engine_says_where_it_was_checked():
    engine = td.build(nn.Linear(4, 4).init_random(), td.Input("x", (td.Dim("batch", 1, 8, 32), 4)), precision="fp16")
    assert engine.verdict == (
        f"It agrees with the simulator on {td.cuda.device()}, for made-up inputs at batch = 8 and at batch = 3, "
        "and for their rows in 5 more profiles"
    )


@pytest.mark.parametrize(("precision", "calibration"), [("fp16", None), ("bf16", None), ("fp8", [X])])
@pytest.mark.parametrize("head", HEADS)
def test_choices_and_8_bits_raise_no_false_alarm(head, precision, calibration):
    assert traced(head, precision=precision, calibration=calibration).build().verdict.startswith("It agrees")


def test_a_fault_is_repaired_by_fp32_at_its_site(unguarded):
    network = td.trace(around(Stem(), 3, 64), IMAGE, precision="bf16", rewrites=False)
    before = fingerprint(network._trace.graph)
    with pytest.warns(td.CheckWarning, match=r"first to diverge is 2\.pool \(MaxPool2d\).* built with 2\..* in fp32"):
        engine = network.build()
    assert relative_error(engine(PIXELS), network.retrace(precision="fp32").simulate(PIXELS)) < 0.02
    assert "The first engine was wrong" in engine.verdict
    assert fingerprint(network._trace.graph) == before


def test_a_fault_is_repaired_by_leaving_out_a_rewrite(unguarded):
    rows = Rows().init_random()
    image = td.Input("x", (td.Dim("n", 1, 256, 256), 16, 47, 43))
    network, x = td.trace(lambda x: rows(x).mean((2, 3)), image, precision="fp16"), noise(3, 16, 47, 43)
    with pytest.warns(td.CheckWarning, match="built without the rewrite staged_mean"):
        engine = network.build(check=[x], profiles=image.shape[:1])
    assert relative_error(engine(x), network.simulate(x)) < 0.01
    assert engine.serialized.rewrites == []


def test_a_fault_with_no_remedy_is_a_warning_on_made_up_inputs_and_an_error_on_the_users(unguarded):
    network = td.trace(around(Rows(), 16, 32), IMAGE)  # the fault shows in the layer that reads the rows
    with pytest.warns(td.CheckWarning, match=r"made-up inputs.*first to diverge is 3 \(Conv2d\)") as caught:
        network.build()
    assert f'File "{__file__}"' in str(caught[0].message)
    with pytest.raises(td.CheckError, match=r"your inputs.*first to diverge is 3 \(Conv2d\)"):
        network.build(check=[PIXELS])
    assert network.build(check=False).verdict.startswith("Not checked")


def test_a_fault_shows_behind_an_nms_that_finds_nothing(unguarded):
    model = around(Rows(), 16, 32)

    def detect(x):
        y = model(x).flatten(2).transpose(1, 2)
        return td.nms(y[..., :4], y[..., 4].sigmoid(), score_threshold=2)

    with pytest.warns(td.CheckWarning, match=r"first to diverge is 3 \(Conv2d\)"):
        td.build(detect, IMAGE, precision="fp16")


def test_a_kernel_that_differs_from_its_reference_is_named():
    assert td.build(around(Twice(), 8, 8), IMAGE).verdict.startswith("It agrees")
    with pytest.warns(td.CheckWarning, match=r"custom node Mistaken in 2 \(Mistaken\).*td.check_node"):
        td.build(around(Mistaken(), 8, 8), IMAGE)


def test_a_cached_engine_is_not_checked_twice(unguarded, monkeypatch):
    network = td.trace(Stem().init_random(seed=5), IMAGE, precision="bf16", rewrites=False)
    with pytest.warns(td.CheckWarning):
        first = network.build()
    monkeypatch.setattr(checking, "reach", lambda *args: pytest.fail("it was checked again"))
    with pytest.warns(td.CheckWarning, match="This one is built with"):
        second = network.build()
    assert second.from_cache
    assert (second.verdict, second.serialized.plans) == (first.verdict, first.serialized.plans)


def test_verify_saves_no_wrong_engine(tmp_path):
    source = "from tests.checking.faulty import *\nmodel = around(Mistaken(), 8, 8)\n"
    (tmp_path / "mine.py").write_text(source)
    command = "-m", "trtdsl", "build", f"{tmp_path}/mine.py:model", "--input", "x=2,3,16,16", "-o", tmp_path / "a.plan"
    done = python(*command, "--verify", cwd=ROOT)
    assert (done.returncode, (tmp_path / "a.plan").exists()) == (1, False)
    assert "CheckError" in done.stderr
    done = python(*command, cwd=ROOT)
    assert (done.returncode, (tmp_path / "a.plan").exists()) == (0, True)
    assert "CheckWarning" in done.stderr


def test_an_input_that_the_simulator_refuses_never_reaches_the_engine():
    table = nn.Embedding(4, 4).init_random()
    with pytest.warns(td.CheckWarning, match="Not checked: the simulator can't run it"):
        td.build(table, td.Input("ids", (2,), "int64"), check=[np.array([0, 10**9])])


class WrongAtSixteen(Twice):
    """A kernel that is wrong in one exact profile."""

    elementwise, independent_rows = None, True
    cuda = """__global__ void kernel(const float* x, int n, float* y) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] * (n == 64 && i >= 60 ? 3 : 2);
    }"""


@pytest.mark.skipif(not backend.compiles_just_in_time(), reason="only RTX gets further profiles")
def test_every_exact_profile_is_checked_in_the_build_and_where_it_is_deployed():
    network = td.trace(WrongAtSixteen(), td.Input("x", (td.Dim("batch", 1, 2, 16), 4)))
    with pytest.warns(td.CheckWarning, match=r"for inputs of shape \(16, 4\).*the custom node WrongAtSixteen"):
        engine = network.build(store_expected=True)
    with pytest.raises(td.CheckError, match="once its rows are in batches of 16"):
        engine.check()
