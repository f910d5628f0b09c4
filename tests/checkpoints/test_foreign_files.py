"""Other tools' files that can't be used are named for what they are."""

import argparse

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import trtdsl as td
from trtdsl import command, nn


def test_tensorrts_calibration_cache(tmp_path):
    (path := tmp_path / "int8.table").write_text("TRT-8601-EntropyCalibration2\ndata: 3c010204\n")
    with pytest.raises(td.CalibrationError, match="TensorRT's own calibration cache.*Calibrate again"):
        td.Calibration.load(path)


@pytest.mark.parametrize("name", ["net.onnx.data", "é" * 70])
def test_missing_external_data(tmp_path, name):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 32)) for name in "xy")
    weight = numpy_helper.from_array(np.ones((32, 32), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location=name)
    (tmp_path / name).unlink()
    with pytest.raises(td.ArgumentError, match=f"keeps weights in {name}, but there is no"):
        td.from_onnx(tmp_path / "net.onnx")


def test_advice_on_keys_can_be_followed_with_flags(capsys):
    command.add_options(parser := argparse.ArgumentParser())
    state = {"head.weight": np.ones((2, 4)), "head.bias": np.ones(2), "aux.weight": np.ones(1)}

    def load(*flags):
        model = nn.Sequential({"fc": nn.Linear(4, 2)})
        return command.guarded(lambda: model.load(state, rename=command.renaming(parser.parse_args(flags))))

    assert load() == 1
    assert "rename= is --rename REGEX=NEW, or --drop REGEX" in capsys.readouterr().err
    assert load("--rename", "^head=fc", "--drop", "aux") == 0
    assert load("--rename", "head") == load("--drop", "(") == 1
    assert capsys.readouterr().err.count("ArgumentError") == 2
