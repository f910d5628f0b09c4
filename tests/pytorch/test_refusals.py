"""What can't be traced is refused with its operation, its module and its line, and no size is frozen."""

import functools
import traceback

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtdsl as td
from tests.pytorch.support import BATCH, LENGTH, Forward, assert_same, data

X = td.Input("x", (BATCH, LENGTH, 8))
DYNAMIC, UNDECIDED = "is dynamic", "has no single answer"
REFUSED = [
    (lambda x: torch.fft.rfft(x), "torch.fft.rfft can't be traced"),
    (lambda x: x.nonzero(), "Tensor.nonzero can't be traced"),
    (lambda x: torch.unique_consecutive(x), "unique_consecutive can't be traced"),
    (lambda x: x.stride(), "Tensor.stride can't be traced"),
    (lambda x: torch.ops.aten.relu(x), "aten.relu can't be traced"),
    (lambda x: x if x.sum() > 0 else -x, "`if tensor:` needs a tensor's values"),
    (lambda x: x * x.max().item(), r"item\(\) needs"),
    (lambda x: x.numpy(), r"numpy\(\) needs"),
    (lambda x: x + torch.randn_like(x), "torch.randn_like draws random numbers"),
    (lambda x: x + torch.rand(8) * 2, "torch.rand draws random numbers"),
    (lambda x: x + torch.empty(8).uniform_(), "uniform_ draws random numbers"),
    (lambda x: F.dropout(x), "dropout draws random numbers"),
    (lambda x: x * torch.ones(8, dtype=torch.complex64), "complex64"),
    (lambda x: x.reshape(5, 7, 3, -2), "shape"),
    (lambda x: x.no_such_method(), "AttributeError"),
    (lambda x: x * len(x), DYNAMIC),
    (lambda x: x * int(x.shape[1]), DYNAMIC),
    (lambda x: x * float(x.shape[1]), DYNAMIC),
    (lambda x: [x[i] for i in range(x.shape[0])], DYNAMIC),
    (lambda x: [row for row in x], DYNAMIC),
    (lambda x: x * (x.shape[1] in {3, 5}), DYNAMIC),
    (lambda x: x * {4: 2}.get(x.shape[1], 1), DYNAMIC),
    (lambda x: x * functools.cache(lambda n: n)(x.shape[1]), DYNAMIC),
    (lambda x: x[:, : int(x.shape[1] / 2)], r"int\(\) can't return a dynamic size"),
    (lambda x: x if x.shape[1] > 4 else -x, UNDECIDED),
    (lambda x: x if x.shape[1] != 7 else -x, UNDECIDED),
    (lambda x: x if x.shape[1] == 4.0 else -x, UNDECIDED),
    (lambda x: x if x.shape[1] < 4.5 else -x, UNDECIDED),
    (lambda x: x[:, : min(x.shape[1], 4)], UNDECIDED),
    (lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x, UNDECIDED),
    (lambda x: x if x.shape == torch.Size([2, 4, 8]) else -x, UNDECIDED),
]


@pytest.mark.parametrize(("code", "message"), REFUSED)
def test_a_refusal_names_the_operation_the_module_and_the_line(code, message):
    model = nn.Sequential(nn.Identity(), Forward(lambda self, x: code(x))).eval()
    with pytest.raises(td.Error, match=message) as raised:
        td.trace(model, X)
    assert raised.value.module == "1 (Forward)"
    assert raised.value.location[:2] == (__file__, code.__code__.co_firstlineno)


def test_a_comparison_that_changes_nothing_is_accepted():
    model = Forward(lambda self, x: -x if x.shape[1] > 1 and x.shape[0] > 1 and x.ndim == 5 else x * 2)
    assert_same(td.trace(model, X).simulate, model, data(1, 1, 8))


@pytest.mark.parametrize("library", [nn, td.nn])
def test_a_shape_mistake_has_a_short_traceback(library):
    class Net(library.Module):
        def forward(self, x):
            return self.body(x)

    model = Net()
    model.body = library.Sequential(library.Sequential(library.Linear(5, 2)))
    with pytest.raises(td.ShapeError, match=r"body.0.0 \(Linear\) takes 5.*batch, length, 8") as raised:
        td.trace(model.eval(), X)
    frames = traceback.extract_tb(raised.value.__traceback__)
    assert len(frames) <= 5 and frames[-1].line == "return self.body(x)"


@pytest.mark.parametrize("trains", ["", "0", "1", "2"])
def test_training_mode_is_refused_with_advice_that_works(trains):
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.BatchNorm1d(3)).eval()
    model.get_submodule(trains).train()
    with pytest.raises(td.Error, match=r"training mode.*model.eval\(\)"):
        td.trace(model, data(2, 3, 8))
    assert model[2].num_batches_tracked == 0
    assert_same(td.trace(model.eval(), data(2, 3, 8)).simulate, model, data(2, 3, 8))


def test_a_model_with_no_values():
    with pytest.raises(td.CheckpointError, match="meta device"):
        td.trace(nn.Linear(8, 2, device="meta").eval(), X)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_modules():
    with pytest.raises(td.UnsupportedError, match="TorchScript"):
        td.trace(torch.jit.script(nn.Linear(8, 2).eval()), X)


def test_packed_sequences():
    def forward(self, x):
        return self.rnn(nn.utils.rnn.pack_padded_sequence(x, [2, 1], batch_first=True))[1]

    with pytest.raises(td.UnsupportedError, match="pack_padded_sequence"):
        td.trace(Forward(forward, rnn=nn.GRU(8, 2)), data(2, 3, 8))


def from_a_tensor(self, x):
    self.total = self.total + x.sum()
    return self.total


def from_nothing(self, x):
    self.last = x if self.last is None else self.last + x
    return self.last


def in_a_list(self, x):
    self.history.append(x.sum())
    return sum(self.history)


def in_new_memory(self, x):
    self.last = torch.zeros(1) if self.last is None else self.last
    self.last[0] += x.sum()
    return self.last * 1


@pytest.mark.parametrize(
    "forward", [from_a_tensor, from_nothing, in_a_list, in_new_memory, lambda self, x: self.total.add_(x.sum())]
)
def test_state_is_refused(forward):
    model = Forward(forward, total=torch.zeros(()), last=None, history=[])
    with pytest.raises(td.TraceError, match="keeps no state"):
        td.trace(model, X)
    assert (model.total.item(), model.last, model.history) == (0, None, [])
