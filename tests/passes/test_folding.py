"""A BatchNorm goes into the convolution before it."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.passes.test_rewrites import pair
from tests.support import live, noise, relative_error
from trtdsl import nn

BATCH, LENGTH = td.Dim("batch", 1, 2, 4), td.Dim("length", 4, 6, 9)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.Sequential(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6)), (BATCH, 4, LENGTH)),
        (lambda nn: nn.Sequential(nn.Conv2d(4, 6, 3, groups=2, bias=False), nn.BatchNorm2d(6)), (BATCH, 4, 5, LENGTH)),
        (lambda nn: nn.Sequential(nn.Conv3d(4, 6, 3), nn.BatchNorm3d(6)), (2, 4, 3, 4, 5)),
        (lambda nn: nn.Sequential(nn.ConvTranspose2d(4, 6, 3), nn.BatchNorm2d(6)), (2, 4, 5, 5)),
    ],
)
def test_every_kind_of_convolution_takes_it_in(runner, make, shape):
    model, reference = pair(make)
    network = td.trace(model, td.Input("x", shape), precision="fp16")
    assert [row.note for row in network.summary().rows] == ["", "folded"]
    assert "1" not in {node.path for node in live(network)}
    x = noise(*(getattr(size, "max", size) for size in shape))
    assert relative_error(runner(network)(x), reference(torch.from_numpy(x))) < 1e-3


def test_a_reader_of_the_shape_alone_does_not_keep_the_first_convolution(runner):
    model, reference = pair(lambda nn: nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)))

    def forward(x):
        y = model[0](x)
        return model[1](y).reshape(y.shape[0], 6, y.shape[2] * y.shape[3])

    network, x = td.trace(forward, td.Input("x", (BATCH, 4, 5, LENGTH)), precision="fp16"), noise(3, 4, 5, 7)
    assert len(live(network, "CONVOLUTION")) == 1 and len(live(network, "CAST")) == 2
    assert relative_error(runner(network)(x), reference(torch.from_numpy(x)).flatten(2)) < 1e-3


def test_an_unbatched_convolution_has_other_channels_than_the_norm():
    model, reference = pair(lambda nn: nn.Sequential(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6)))
    x = noise(4, 8)
    assert relative_error(td.trace(model, td.Input("x", x.shape)).simulate(x), reference(torch.from_numpy(x))) < 1e-6


def test_folded_weights_that_overflow_name_the_module_and_the_advice_works():
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.BatchNorm2d(1), nn.ReLU())
    model.load(
        {key: np.full(value.shape, 300.0) for key, value in model.state_dict().items()} | {"1.running_var": np.ones(1)}
    )
    spec = td.Input("x", (1, 1, 1, 1))
    with pytest.raises(
        td.UnsupportedError, match=r"(?s)0 \(Conv2d\).*overflow float16.*module_precision.*test_folding"
    ):
        td.trace(model, spec, precision="fp16")
    network = td.trace(model, spec, precision="fp16", module_precision={"0": "fp32"})
    assert network.simulate(np.ones((1, 1, 1, 1))).item() == 300


@pytest.mark.parametrize("mark", ["mark_output", "mark_debug"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_tensor_that_was_marked_by_hand_is_still_computed(mark, index):
    model, _ = pair(lambda nn: nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)))

    def forward(x):
        results = [y := model[0](x), model[1](y)]
        results[index].raw.name = "marked"
        getattr(x.network.raw, mark)(results[index].raw)
        return results[1].relu()

    network = td.trace(forward, td.Input("x", (1, 4, 5, 5)))
    (marked,) = [node.outputs[0] for node in live(network) if node.outputs[0].name == "marked"]
    assert marked.is_network_output if mark == "mark_output" else network.raw.is_debug_tensor(marked)
    assert len(live(network, "CONVOLUTION")) == 1 and len(live(network, "ELEMENTWISE")) == (0 if index else 2)
    network.build(cache=False)
