"""Each rewrite of attention keeps the function, and saves the kernels that it is meant to."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtdsl as td
from tests.passes.kernel_source import count_launches
from tests.pytorch.support import Forward
from tests.support import noise, relative_error


def heads(self, x):
    return self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)


def by_columns(self, x, axis=-1):
    q, k, v = heads(self, x)
    return v.mT @ (q @ k.mT * 0.25).softmax(axis).mT


def packed(self, x):
    return F.scaled_dot_product_attention(*heads(self, x)).transpose(1, 2).flatten(2)


def linear_attention(self, x, ones=1):
    q, k, v = heads(self, x).float().unbind()
    result = q.relu() @ (k.relu().mT @ F.pad(v, (0, ones), value=1.0))
    return result[..., :-1] / (result[..., -1:].abs() + 1)


FORMS = {"transposed_attention": by_columns, "scaled_keys": packed, "aligned_products": linear_attention}


def traced(forward, shape, rewrites, precision="fp16"):
    torch.manual_seed(0)
    model = Forward(forward, qkv=nn.Linear(32, 96), other=nn.Linear(32, 96))
    return model, td.trace(model, td.Input("x", shape), precision=precision, rewrites=rewrites)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-3), ("bf16", 1e-2)])
@pytest.mark.parametrize("batch", [1, td.Dim("batch", 1, 2, 3)])
@pytest.mark.parametrize("name", FORMS)
def test_it_keeps_the_function(runner, name, batch, precision, tolerance):
    model, network = traced(FORMS[name], (batch, 49, 32), [name], precision)
    assert [(site.rewrite, applied) for site, applied in network.sites.items()] == [(name, True)]
    x = torch.from_numpy(noise(getattr(batch, "max", batch), 49, 32))
    assert relative_error(runner(network)(x), model(x).detach()) < tolerance


@pytest.mark.parametrize("name", FORMS)
def test_it_saves_kernels(name):
    networks = (traced(FORMS[name], (2, 64, 32), rewrites)[1] for rewrites in ([name], False))
    rewritten, plain = (count_launches(network.build(check=False).serialized.plans[0]) for network in networks)
    assert 0 < rewritten < plain


def crossed(self, x):
    (q, _, _), (_, k, v) = heads(self, x), self.other(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v)


def swapped_heads(self, x):
    q, k, v = heads(self, x[:, :2])
    return v.mT @ (q @ k.mT).softmax(-1).transpose(1, 3)


@pytest.mark.parametrize(
    "forward",
    [lambda self, x: by_columns(self, x, -2), swapped_heads, crossed, lambda self, x: linear_attention(self, x, 4)],
)
def test_a_near_miss_is_left(forward):
    assert not traced(forward, (2, 8, 32), list(FORMS))[1].sites
