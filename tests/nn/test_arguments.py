"""A wrong argument of a layer's constructor is a `td.Error`, never a bare Python one."""

import inspect
import re

import numpy as np
import pytest
import torch

import trtdsl as td
from trtdsl import nn

GOOD = {
    "kernel_size": 2, "padding": 1, "num_layers": 1, "unflattened_size": (2, 2), "dim": 1, "value": 0.5,
    "threshold": 0.5, "output_size": 3, "upscale_factor": 2, "downscale_factor": 2, "groups": 2, "num_groups": 2,
    "nhead": 2, "num_heads": 2, "scale_factor": 2, "num_encoder_layers": 1, "num_decoder_layers": 1,
    "dim_feedforward": 4, "d_model": 4, "encoder_layer": nn.TransformerEncoderLayer(4, 2, 4),
    "decoder_layer": nn.TransformerDecoderLayer(4, 2, 4), "data": [1.0],
}  # fmt: skip
BAD = 2.5, -1, 0, "a", None, (1, 2, 3, 4, 5)
LAYERS = [name for name in nn.__all__ if isinstance(getattr(nn, name), type) and name != "Module"]


def _arguments(kind):
    parameters = [p for p in inspect.signature(kind).parameters.values() if p.kind != p.VAR_KEYWORD]
    needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    given = [name for name in GOOD if name in needed or name.endswith(("factor", "layers", "model", "head", "forward"))]
    return [p.name for p in parameters], {p.name: GOOD.get(p.name, 4) for p in parameters if p.name in needed + given}


def _trace(name, layer):
    """Calls a layer on what it takes when each of its sizes is 4."""
    ranks = {"Cell": 2, "Fold|RNN|GRU|LSTM|Attention|Transformer|1d": 3, "3d": 5, "": 4}
    rank = next(rank for pattern, rank in ranks.items() if re.search(pattern, name))
    count = sum(p.default is p.empty for p in inspect.signature(layer.forward).parameters.values())
    spec = td.Input("x", (4,) * rank, "int64" if name == "Embedding" else "float32")
    td.trace(lambda x: layer(*[x, x.long()] if "Unpool" in name else [x] * count), spec)


@pytest.mark.parametrize("name", LAYERS)
def test_no_argument_gives_a_bare_error(name):
    kind = getattr(nn, name)
    names, good = _arguments(kind)
    runs = issubclass(kind, nn.Module) and not name.endswith(("List", "Dict"))
    if runs:
        _trace(name, kind(**good))
    bare = []
    for argument in names:
        for value in BAD:
            try:
                layer = kind(value) if argument == "args" else kind(**good | {argument: value})
                if runs:
                    _trace(name, layer)
            except td.Error:
                pass
            except Exception as error:
                bare.append(f"{argument}={value!r}: {error!r}")
    assert bare == []


WRONG = {
    "nn.Linear(4, 2.5)": "Linear's out_features must be a whole number, but got 2.5",
    "nn.Linear(-1, 2)": "Linear's in_features must be at least 0",
    "nn.Conv2d(4, 8 / 2, 3)": "Conv2d's out_channels must be a whole number, but got 4.0",
    "nn.Conv2d(4, 4, (3, 1.5))": "kernel_size must be a whole number or a list of them",
    "nn.BatchNorm2d(4, eps='1e-5')": "BatchNorm2d's eps must be a number",
    "nn.LayerNorm((4, -1))": "normalized_shape must be at least 0",
    "nn.LSTM(4, 4, 0)": "LSTM's num_layers must be at least 1",
    "nn.Softmax(1.0)": "Softmax's dim must be a whole number or None",
    "nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2), 1)": "encoder_layer must be a trtdsl Module",
    "nn.ModuleList(nn.ReLU())": "ModuleList takes a list",
    "nn.ModuleDict([nn.ReLU()])": "ModuleDict takes a dict",
}


@pytest.mark.parametrize("line", WRONG)
def test_the_error_names_the_argument(line):
    with pytest.raises(td.ArgumentError, match=re.escape(WRONG[line])):
        eval(line, {"nn": nn, "torch": torch})


@pytest.mark.parametrize("number", [np.int64, np.array, torch.tensor, td.tensor])
def test_other_libraries_numbers_are_sizes(number):
    assert nn.Linear(number(4), number(2), bias=None).weight.shape == (2, 4)
    assert nn.LayerNorm(number([4, 2]), eps=np.float32(0.1)).weight.shape == (4, 2)
