"""Layers whose constructors are made from their fields behave as any other module."""

import pickle

import pytest

import trtdsl as td
from trtdsl import nn


class Scaled(nn.LeakyReLU):
    def __init__(self, scale):
        super().__init__(0.5)
        self.scale = scale

    def forward(self, input):
        return super().forward(input) * self.scale


def test_a_subclass_calls_the_constructor_and_forward():
    assert Scaled(2)(td.tensor([-1.0, 1.0])).tolist() == [-1, 2]


def test_forward_reads_an_attribute_that_was_changed():
    layer = nn.Hardtanh()
    layer.max_val = 3
    assert layer(td.tensor([5.0])).tolist() == [3]


def test_layers_with_equal_arguments_stay_distinct():
    assert len({nn.ReLU(), nn.ReLU(), nn.MaxPool2d(2), nn.MaxPool2d(2)}) == 4


def test_pickling_keeps_the_arguments():
    model = nn.Sequential(nn.AvgPool2d(3, divisor_override=2), nn.ConstantPad1d(1, 2.0))
    assert [repr(layer) for layer in pickle.loads(pickle.dumps(model))] == [
        "AvgPool2d(3, divisor_override=2)",
        "ConstantPad1d((1, 1), 2.0)",
    ]


def test_an_error_names_the_layer_and_not_its_base():
    with pytest.raises(td.ArgumentError, match="^MaxPool2d can't take these arguments"):
        nn.MaxPool2d()
    with pytest.raises(td.ArgumentError, match="^SiLU's input: expected a tensor"):
        nn.SiLU()(None)
