"""What can't work raises a `td.Error` that says why."""

import math
import re

import pytest
import torch

import trtdsl as td
from trtdsl import functional as F
from trtdsl import nn

IMAGE = td.Input("x", (td.Dim("batch", 1, 2, 4), 4, td.Dim("height", 4, 6, 9), 6))
WRONG = {
    "1 if x.sum() > 0 else 2": "`if tensor:` needs a tensor's values",
    "x.max().item()": "item() needs",
    "x[x > 0]": "data-dependent shape",
    "td.where(x > 0)": "data-dependent shape",
    "range(x.shape[0])": "the size batch is dynamic",
    "int(x.shape[2] / 2)": "math.floor",
    "x.view(x.shape[2] / 2, -1)": "whole number",
    "x.shape[2] > 5": "`height > 5` has no single answer",
    "x.squeeze()": "`batch != 1` has no single answer",
    "x + x[:, :3]": "(batch, 4, height, 6) and (batch, 3, height, 6) don't broadcast",
    "x[0, :, 0].view(5, 5)": "can't reshape a tensor of shape (4, 6) to (5, 5)",
    "x.view(-1, -1)": "no valid shape",
    "x.permute(0, 1, 2)": "all 4 axes",
    "x.sum(4)": "dim 4 is out of range",
    "x[:, 4]": "index 4 is out of range",
    "x[:, [0, 4]]": "out of range",
    "x[0, 0, 0, 0, 0]": "too many indices",
    "x[..., ::-1]": "flip()",
    "x[:, 1.5]": "can't be indexed by 1.5",
    "x[:, :1.5]": "whole number",
    "x[:, td.tensor([True, False])]": "mask of shape (2,)",
    "x[:, :2] = x": "can't expand",
    "x.expand(-1, 5, -1, -1)": "can't expand",
    "x.split([1, 2], 1)": "don't add up",
    "x[:, :0].amax(1)": "empty axis",
    "x.topk(7)": "can't take 7",
    "td.cat([x, x[:, :, :, :2]], 1)": "can't join",
    "td.cat(x, x)": "list of tensors",
    "x @ x[..., :5, :5].new_ones(5, 2)": "can't multiply",
    "td.einsum('ab,bc', x, x)": "doesn't fit the shapes",
    "x.long().mean()": "call .float() first",
    "x.long().mul_(0.5)": "can't be written into a tensor of int64",
    "x[:, :1].add_(x)": "can't be written into a tensor of shape",
    "x & 1": "bool or integer tensors",
    "x.masked_fill(x, 0)": "must be bool",
    "nn.ConvTranspose2d(4, 4, 1, padding=(0, 3))(x)": "leaves nothing",
    "x.double()": "has no 'double'",
    "x.to(torch.float64)": "no dtype float64",
    "td.fft": "has no 'fft'",
    "td.linalg.svd": "trtdsl.linalg has no 'svd'",
    "td.jit.trace": "trtdsl.jit has no 'trace'",
    "td.add(x, x, out=x)": "add doesn't support the argument out",
    "x.sum(dims=1)": "sum doesn't support the argument dims",
    "x.transpose(1)": "transpose can't take these arguments",
    "td.zeros(2, names=None)": "names",
    "td.randn(x.shape)": "random numbers",
    "F.relu(None)": "relu's input: expected a tensor",
    "nn.BatchNorm2d(4)((x, x))": "got a tuple of 2",
    "nn.ReLU(slope=1)": "ReLU doesn't support the argument slope",
    "nn.Linear(4)": "Linear can't take these arguments",
    "nn.Conv2d(4, 4, 1, kernel=3)": "doesn't support the argument kernel",
    "nn.Conv2d(4, 6, 1, groups=4)": "groups=4",
    "nn.Conv2d(4, 4, 1)(x.byte())": "call .float() first",
    "nn.Conv2d(4, 4, (1, 7))(x)": "too large",
    "nn.Linear(5, 2)(x)": "takes 5 input features",
    "nn.BatchNorm2d(3)(x)": "takes 3 channels",
    "nn.LayerNorm(4)(x)": "ends in (4,)",
    "nn.LSTM(6, 2)(x)": "sequence of 6 features",
    "nn.Linear(2, 2).train()": "only infer",
    "nn.Linear(2, 2).half()": 'precision="fp16"',
    "nn.Linear(2, 2).register_forward_hook(print)": "add_output",
    "F.dropout(x)": "training=self.training",
    "F.max_pool2d(x, 2, padding=2)": "at most half",
    "F.fold(x[:, :, 0], 4, 2)": "fold needs the shape (N, C * 4, 9)",
    "F.max_unpool2d(x, x, 2)": "index must hold integers",
    "F.max_unpool2d(x, x[:, :1].long(), 2)": "indices of its input's shape",
    "F.max_unpool1d(x[0], x[0].long(), 2, output_size=[14])": "less than a stride from (12,)",
    "x.index_add(1, td.tensor([4]), x[:, :1])": "index 4 is out of range",
    "x.index_copy(1, td.tensor([0, 1]), x)": "needs a source of shape (batch, 2, height, 6)",
    "x.long().scatter_add(1, x.long(), x)": "can't put float32 values into a tensor of int64",
    "td.searchsorted(x, x, side='left', right=True)": "agree with right",
    "td.searchsorted(x, x[:, :2])": "differs from the values only in its last size",
    "td.bucketize(x, x)": "1-D boundaries",
    "td.roi_align(x, td.zeros(2, 4), 2)": "(K, 5), or a list of (L, 4)",
    "td.roi_align(x[0][None], td.ones(2, 5), 2)": "index 1 is out of range",
    "td.deform_conv2d(x, x, td.ones(2, 4, 3, 3))": "offset needs 18 channels",
    "td.deform_conv2d(x, x, td.ones(2, 4, 1, 1), mask=x)": "mask must have the shape (batch, 2, height, 6)",
    "x[0, 0].stft(4)": "return_complex",
    "x[0, 0].stft(16384, return_complex=True)": "at most 8192",
    "x[0, 0].stft(4, return_complex=True).conj()": "a complex tensor has no 'conj'",
    "x[0, 0].stft(4, return_complex=True) ** 2": "a complex tensor doesn't support **",
    "td.exp(x[0, 0].stft(4, return_complex=True))": "TensorRT has no complex type",
    "x * x[0, 0].stft(4, return_complex=True)": "TensorRT has no complex type",
    "td.view_as_real(x)": "complex result of stft",
    "F.avg_pool2d(x, (x.shape[2] - 1, 1))": "must cover its axis",
    "F.interpolate(x, 4, mode='lanczos3')": "mode='lanczos3' is not supported",
    "F.interpolate(x, scale_factor=2, antialias=True)": "antialias needs",
    "F.pad(x, (6, 0), 'reflect')": "doesn't fit",
    "torch.nn.Linear(6, 2)(x)": "call model.eval() first",
    "y = x.flatten(1); y += 1; x + 1": "written in place",
    "y = x.reshape(-1); x.relu_(); y + 1": "written in place",
    "y = x.transpose(1, 2).contiguous(); y[0].zero_(); x + 1": "written in place",
    "y = x[:, :1].expand(-1, 2, -1, -1); y += 1; x + 1": "written in place",
    "nn.Linear(2, 2).bias.add_(x.sum())": "keeps no state",
    "nn.Linear(2, 2).bias[:1].add_(x.sum())": "keeps no state",
}


@pytest.mark.parametrize("line", WRONG)
def test_wrong_code_is_explained(line):
    def model(x):
        exec(line, {"td": td, "nn": nn, "F": F, "torch": torch, "x": x})
        return x

    with pytest.raises(td.Error, match=re.escape(WRONG[line])):
        td.trace(model, IMAGE)


def test_an_error_names_the_module_the_shapes_and_the_line():
    class Block(nn.Module):
        def __init__(self):
            self.conv1 = nn.Conv2d(64, 8, 1)

        def forward(self, x):
            return self.conv1(x)

    with pytest.raises(td.ShapeError) as caught:
        td.trace(nn.Sequential(nn.ReLU(), Block()), IMAGE)
    what, where, source = str(caught.value).splitlines()
    assert what == "1.conv1 (Conv2d) takes 64 input channels, but got a tensor of shape (batch, 4, height, 6)"
    assert __file__ in where
    assert source.strip() == "return self.conv1(x)"


def test_a_fault_that_only_the_builder_finds_names_the_line_too():
    class Fold(nn.Module):
        def forward(self, x):
            return x.view(x.shape[0], 4 * 6 * 6)

    with pytest.raises(td.Error, match=r"(?s)0 \(Fold\).*height.*return x\.view"):
        td.build(nn.Sequential(Fold()), IMAGE)


def test_a_comparison_is_checked_between_the_corners(runner):
    def model(x):
        return x if x.shape[0] % 2 == 0 else -x

    run = runner(td.trace(model, td.Input("x", (td.Dim("n", 2, 4, 8),))))
    assert run(torch.ones(6).numpy()).tolist() == [1] * 6
    with pytest.raises(td.Error):
        run(torch.ones(3).numpy())


def test_fractions_of_sizes_round_as_python_does(runner):
    def sizes(n):
        values = n / 2, (n - 6) / 4, n * 0.75 + 0.5, 20 / n, -(n / 3) * (n / 2)
        return [f(value) for value in values for f in (math.floor, math.ceil, round, td.sym_int)]

    run = runner(td.trace(lambda x: td.tensor(sizes(x.shape[0])), td.Input("x", (td.Dim("n", 1, 4, 12),))))
    for n in range(1, 13):
        assert run(torch.ones(n).numpy()).tolist() == sizes(n)


def test_a_torch_tensor_is_a_constant_on_either_side():
    network = td.trace(lambda x: torch.tensor([2.0]) * x - torch.ones(1), td.Input("x", (1,)))
    assert network.simulate(torch.tensor([3.0]).numpy()).tolist() == [5]


def test_writing_one_part_does_not_reroute_the_others():
    def model(x):
        q, k = x.unbind(0)
        before = k.raw.name
        q *= 2
        assert k.raw.name == before
        return q + k

    assert td.trace(model, td.Input("x", (2, 1))).simulate(torch.ones(2, 1).numpy()).tolist() == [3]
