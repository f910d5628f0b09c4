"""What the command takes from its options and from a saved engine, and what it says when they don't fit."""

import numpy as np
import pytest

import trtdsl as td
import zoo
from tests.zoo.references import DATA
from zoo.command import main

DIGIT = str(DATA / "digit.pgm")


def test_a_saved_engine_keeps_its_labels_and_names_the_options_that_are_dropped(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("\n".join("abcdefghij"))
    assert main(["mnist", "--build", "--labels=names.txt", "--precision=fp32"]) == 0
    assert main(["mnist", "--run", DIGIT]) == 0
    assert "h  100.0%" in capsys.readouterr().out
    assert main(["mnist", "--run", DIGIT, "--batch=2"]) == 0
    assert "unless you give them again: --precision fp32" in capsys.readouterr().out


def test_model_options_reach_the_class_and_the_saved_engine(tmp_path, capsys):
    state = zoo.create("mobilenet_v2", width_mult=0.25).init_random().state_dict()
    np.savez(tmp_path / "narrow.npz", **{key: value.numpy() for key, value in state.items()})
    predictor = zoo.build("mobilenet_v2", tmp_path / "narrow.npz", model_options={"width_mult": 0.25}, size=32)
    assert predictor.engine.notes["zoo"]["settings"]["model_option"] == ["width_mult=0.25"]
    if not td.has_gpu():
        with pytest.raises(td.DeviceError, match="simulate=True"):
            predictor(DIGIT)
    for option, message in {"eps": "Python literal", "depth=3": "no option 'depth'", "nms=False": "--no-nms"}.items():
        assert main(["mnist", "--build", "--model-option", option]) == 1
        assert message in capsys.readouterr().err


def test_another_variants_weights_get_its_name():
    with pytest.raises(td.CheckpointError, match="These weights fit regnet_y_400mf"):
        zoo.load("regnet_x_400mf", zoo.create("regnet_y_400mf").init_random().state_dict())
