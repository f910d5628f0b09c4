"""Options, errors and interruption."""

import _thread
import concurrent.futures
import signal
import threading
import time

import numpy as np
import pytest

import trtdsl as td
from tests.support import python
from trtdsl import backend, nn
from trtdsl.backend import trt

rtx_only = pytest.mark.skipif(not backend.is_rtx(), reason="tests TensorRT-RTX")


def small():
    return td.trace(nn.Conv2d(3, 4, 3).init_random(), td.Input("x", (td.Dim("batch", 1, 2, 8), 3, 8, 8)))


def test_options_reach_the_config_before_the_hook():
    seen = []

    def hook(config):
        seen.append((config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE), config.builder_optimization_level))
        seen.append(config.num_optimization_profiles)

    profiles = [[td.Dim("batch", 1, 1, 2)], [td.Dim("batch", 3, 4, 4)], [td.Dim("batch", 5, 8, 8)]]
    engine = small().build(workspace="1.5GiB", optimization_level=2, configure=hook, profiles=profiles)
    assert seen == [(3 * 2**29, 2), 3] and engine.serialized.profiles == profiles


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workspce": 1}, "no build option 'workspce'"),
        ({"workspace": "lots"}, "workspace must be"),
        ({"workspace": -1}, "workspace must be"),
        ({"optimization_level": 9}, "0 to 5"),
        ({"profiles": [[td.Dim("batch", 1, 2, 9)]]}, "lies within none"),
        ({"profiles": [[td.Dim("height", 1, 2, 4)]]}, "lies within none"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(td.ArgumentError, match=message):
        small().build(**options)


@rtx_only
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"dla_core": 0}, "JetPack's own TensorRT"),
        ({"version_compatible": True}, r"\[tensorrt\]"),
        ({"hardware_compatibility": "ampere_plus"}, "targets="),
        ({"targets": ["sm90"]}, "sm89"),
    ],
)
def test_what_rtx_cannot_do_is_refused_with_an_alternative(options, advice):
    with pytest.raises(td.UnsupportedError, match=advice):
        small().build(**options)


@rtx_only
def test_bf16_is_refused_for_turing():
    spec, model = td.Input("x", (2, 8)), nn.Sequential(nn.Linear(8, 8)).init_random()
    for options in {"precision": "bf16"}, {"module_precision": {"0": "bf16"}}:
        with pytest.raises(td.UnsupportedError, match="BF16 needs sm80 or later, but this build is for sm75; use fp16"):
            td.build(model, spec, targets=["sm75", "sm86"], **options)
    assert td.build(model, spec, precision="fp16", targets="sm75").serialized.target == "GPUs of sm75"


@rtx_only
def test_targets_are_built_and_reported():
    assert td.BuildOptions().changed({"targets": None}).targets == ()
    engine = small().build(targets=["SM86", "sm120"])
    assert "for GPUs of sm86, sm120" in repr(engine) and engine.serialized.plans != small().build().serialized.plans


@rtx_only
def test_threads_build_for_different_targets():
    choices = [[], ["sm86"], ["sm89"], ["sm86", "sm120"]] * 2
    networks, together = [small() for _ in choices], threading.Barrier(len(choices), timeout=60)

    def build(network, targets):
        return network.build(targets=targets, cache=False, configure=lambda config: together.wait())

    with concurrent.futures.ThreadPoolExecutor(len(choices)) as pool:
        engines = list(pool.map(build, networks, choices))
    sizes = [len(small().build(targets=targets).serialized.plans[0]) for targets in choices[:4]]
    assert [len(engine.serialized.plans[0]) for engine in engines] == sizes * 2


@rtx_only
@pytest.mark.parametrize("workspace", [0, "1K"])
@pytest.mark.parametrize(
    "model", [nn.Conv1d(8, 8, 3).init_random(), lambda x: x.topk(100).values], ids=["conv", "topk"]
)
def test_a_workspace_that_is_too_small_is_named_with_advice_that_works(model, workspace):
    network = td.trace(lambda x: model(model(x).relu()), td.Input("x", (2, 8, 5000)))
    with pytest.raises(td.BuildError, match=r"workspace=\d+ bytes; raise `workspace`, or leave it out"):
        network.build(workspace=workspace)
    assert network.build(workspace="64M").serialized.plans and network.build().serialized.plans


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("key", "value"), [("0.weight", np.nan), ("0.weight", np.inf), ("1.running_var", np.nan)])
def test_weights_of_a_diverged_run_are_named(precision, key, value):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)).init_random()
    state = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
    state[key].flat[1] = value
    with pytest.warns(UserWarning, match=f"NaN or infinity: {key};"):
        td.build(model.load(state), td.Input("x", (1, 3, 2, 2)), precision=precision)


@pytest.mark.filterwarnings("error")
def test_a_mask_may_hold_infinity():
    model = nn.Linear(2, 2).load({"weight": np.ones((2, 2), "f"), "bias": np.float32([0, -np.inf])})
    assert td.build(lambda x: model(x).softmax(1), td.Input("x", (1, 2))).serialized.plans


@pytest.mark.skipif(td.has_gpu(), reason="needs a machine with no GPU")
@pytest.mark.parametrize("options", [{"targets": "current"}, {"refittable": True}, {"tune": True}, {"kernels": True}])
def test_what_needs_a_gpu_says_so(options):
    with pytest.raises(td.DeviceError, match="needs a GPU"):
        small().build(**options)


@pytest.mark.gpu
@pytest.mark.skipif(backend.is_rtx(), reason="needs standard TensorRT")
@pytest.mark.parametrize("options", [{"version_compatible": True}, {"hardware_compatibility": "ampere_plus"}])
def test_standard_tensorrt_builds_compatible_plans(options):
    network = small()
    x = td.ones(2, 3, 8, 8).numpy()
    assert network.build(**options)(x) == pytest.approx(network.simulate(x), abs=1e-4)


def test_a_size_at_which_the_network_is_invalid_names_the_module_and_line():
    class Head(nn.Module):
        def __init__(self):
            self.fc = nn.Linear(24, 2)

        def forward(self, x):
            return self.fc(x.flatten(1))

    network = td.trace(Head().init_random(), td.Input("x", (1, 3, td.Dim("width", 8, 8, 9))))
    with pytest.raises(td.ShapeError) as caught:
        network.build()
    for part in ("fc (Linear)", "width = 9", "(1, 27)", "return self.fc(x.flatten(1))"):
        assert part in str(caught.value)


def test_what_tensorrt_finds_only_in_the_build_names_the_module_and_line():
    class Raw(nn.Module):
        def forward(self, x):
            short = x.network.raw.add_convolution_nd(x.raw, 4, (3, 3), td.ones(5).numpy().copy())
            return x.network.wrap(short)

    with pytest.raises((td.BuildError, td.ShapeError)) as caught:
        td.build(nn.Sequential(nn.ReLU(), Raw()), td.Input("x", (1, 3, 8, 8)))
    assert "1 (Raw)" in str(caught.value) and "(1, 3, 8, 8)" in str(caught.value)
    assert "x.network.wrap(short)" in str(caught.value) and "Unnamed" not in str(caught.value)


def test_ctrl_c_cancels_a_build_and_the_network_builds_afterwards():
    answers = []

    class Interrupting(trt.IProgressMonitor):
        """Presses Ctrl-C in the first phase, and records what our monitor tells TensorRT."""

        def phase_start(self, *args):
            if not answers:
                answers.append(None)
                _thread.interrupt_main()
                time.sleep(0.5)

        def step_complete(self, *args):
            answers.append(self.ours.step_complete(*args))
            return answers[-1]

        def phase_finish(self, *args):
            pass

    def hook(config):
        monitor = Interrupting()
        monitor.ours, config.progress_monitor = config.progress_monitor, monitor

    network = small()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with pytest.raises(KeyboardInterrupt):
        network.build(configure=hook)
    assert False in answers
    assert network.build(cache=False).serialized.plans[0]


def test_the_progress_bar_shows_tensorrts_phases(capfd, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    small().build(cache=False, progress=True)
    assert "━" in capfd.readouterr().err
    small().build(cache=False)
    assert capfd.readouterr().err == ""


def test_from_safetensors_to_a_plan_without_torch(tmp_path):
    script = """
import sys, numpy as np, safetensors.numpy, trtdsl as td
safetensors.numpy.save_file({"weight": np.ones((4, 3, 3, 3), "f"), "bias": np.ones(4, "f")}, "w.safetensors")
td.build(td.Conv(3, 4, 3).load("w.safetensors"), td.Input("x", (1, 3, 8, 8)), precision="bf16").save("w.plan")
assert "torch" not in sys.modules
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0 and (tmp_path / "w.plan").exists(), result.stderr


def test_a_wrong_back_end_name_is_explained():
    result = python("-c", "import trtdsl as td; td.trace(td.relu, td.Input('x', (1,)))", TRTDSL_BACKEND="onnx")
    assert "must be 'tensorrt' or 'rtx'" in result.stderr
