"""`out=`, and running on the caller's own memory."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise

BATCH, WIDTH = td.Dim("batch", 1, 2, 4), 2**20


@pytest.fixture(scope="module")
def engine():
    return td.build(lambda x: {"twice": x * 2, "rest": (x + 1, x.argmax(1))}, td.Input("x", (BATCH, 6)))


@pytest.fixture(scope="module")
def large():
    return td.build(lambda x: x.flip(1) + 1, td.Input("x", (BATCH, WIDTH)), check=False)


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.mark.parametrize("rows", [2, 3])
    @pytest.mark.parametrize("source", ["numpy", "torch"])
    @pytest.mark.parametrize("target", ["numpy", "pinned", "cpu", "cuda", "cupy"])
    def test_results_go_into_the_callers_arrays(self, engine, source, target, rows):
        whole = {
            "numpy": lambda: np.zeros((4, 6), np.float32),
            "pinned": lambda: td.pinned((4, 6)),
            "cupy": lambda: pytest.importorskip("cupy").zeros((4, 6), "float32"),
        }.get(target, lambda: torch.zeros(4, 6, device=target))()
        whole[:] = 7
        x, part = noise(rows, 6), whole[:rows]
        result = engine(torch.tensor(x).cuda() if source == "torch" else x, out={"rest": (part, None)})
        assert result["rest"][0] is part
        assert whole.tolist() == (x + 1).tolist() + [[7] * 6] * (4 - rows)
        assert result["twice"].tolist() == (x * 2).tolist() and result["rest"][1].tolist() == x.argmax(1).tolist()

    def test_arrays_that_dont_fit_are_refused_and_left_alone(self, engine):
        frozen, x = np.zeros((2, 6), np.float32), noise(2, 6)
        frozen.flags.writeable = False
        on_device = torch.zeros(6, 2, device="cuda").T, torch.zeros(2, 6, device="cuda").half()
        for wrong in np.zeros((3, 6), "f"), np.zeros((2, 6)), np.zeros((6, 2), "f").T, frozen, *on_device, [0.0] * 12:
            with pytest.raises(td.ArgumentError, match=r"writable array of float32 \(2, 6\) for 'twice'"):
                engine(x, out={"twice": wrong})
            assert not torch.tensor(wrong.tolist() if hasattr(wrong, "tolist") else wrong).any()
        with pytest.raises(td.ArgumentError, match="overlap"):
            engine(x, out={"twice": (same := x.copy()), "rest": (same, None)})
        with pytest.raises(td.ArgumentError, match="out has the form of the result.*keys among"):
            engine(x, out=x)
        with pytest.raises(td.ArgumentError, match=r"out\['rest'\].*a tuple of 2"):
            engine(x, out={"rest": (x,)})

    def test_an_input_may_be_named_out(self):
        engine, x, y = td.build(lambda out: out + 1, td.Input("out", (2,))), np.zeros(2, "f"), np.zeros(2, "f")
        assert engine(out=x).tolist() == [1, 1] and not x.any()
        assert engine(x, out=y) is y and y.tolist() == [1, 1]

    @pytest.mark.parametrize("rows", [2, 3])
    def test_an_input_may_be_its_own_output(self, large, rows):
        x = torch.arange(rows * WIDTH, device="cuda").float().view(rows, WIDTH) % 1000
        state = x.clone()
        for _ in range(200):
            assert large(state, out=state) is state
        assert torch.equal(state, x + 200)

    def test_arrays_that_come_again_are_used_where_they_are(self, large):
        engine = large.to()
        (x, y), other = torch.zeros(2, 4, WIDTH, device="cuda"), torch.randn(4, WIDTH, device="cuda")
        for _ in range(40):
            engine(x.normal_(), out=y)
            assert torch.equal(y, x.flip(1) + 1)
        (key,) = (key for key in engine._executor().runner.recordings if key.placed)
        assert [pointer for _, pointer in key.placed] == [x.data_ptr(), y.data_ptr()]
        unaligned = torch.randn(4 * WIDTH + 1, device="cuda")[1:].view(4, WIDTH)
        for value in other, unaligned:
            for run in engine, engine.to(max_graphs=0):
                assert torch.equal(run(value), value.flip(1) + 1)
        assert torch.equal(y, x.flip(1) + 1)
