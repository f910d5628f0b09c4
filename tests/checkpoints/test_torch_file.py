import argparse
import collections
import enum
import functools
import io
import os
import pathlib
import pickletools
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from trtdsl.checkpoints import read_checkpoint
from trtdsl.errors import CheckpointError


@pytest.fixture
def package(monkeypatch):
    """A training package, which a test uninstalls after saving."""
    module = types.ModuleType("training_package")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, base in {"Net": torch.nn.Module, "Config": dict, "History": list, "Average": object}.items():
        setattr(module, name, type(name, (base,), {"__module__": module.__name__}))
    module.Mode = enum.Enum("Mode", "TRAIN", module=module.__name__)
    return module


@pytest.mark.filterwarnings("ignore:Couldn.t retrieve source code")
def test_a_whole_model_whose_classes_are_absent(package, model, save, assert_same):
    net = package.Net()
    net.body, net.again, net.act = torch.nn.DataParallel(model), model[0], torch.nn.functional.relu
    net.register_buffer("cache", torch.ones(2), persistent=False)
    net.register_module("unused", None)
    net.anchors, net.call = torch.ones(3), model.forward
    average = package.Average()
    average.ema = net
    paths = save(net), save({"ema": average}, "ema.pt")
    del sys.modules["training_package"]
    assert_same(read_checkpoint(paths[0]), net.state_dict())
    assert_same(read_checkpoint(paths[1], entry="ema"), net.state_dict())


def test_whatever_lies_beside_the_weights(package, model, save, assert_same):
    config = package.Config(lr=0.1, path=pathlib.Path("runs"), by_mode={package.Mode.TRAIN: 1})
    config["self"] = config
    extras = [config, package.History([1, 2]), collections.deque([1]), collections.defaultdict(list, a=[1])]
    extras += [argparse.Namespace(a=range(3)), np.float64(1), np.random.get_state(), functools.partial(int, "1")]
    path = save({"state_dict": package.Config(model.state_dict()), "extras": extras})
    del sys.modules["training_package"]
    assert_same(read_checkpoint(path), model.state_dict())


def test_ultralytics_without_the_package(save, assert_same, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setattr(torch, "save", torch.save)  # importing ultralytics replaces it
    from ultralytics.nn.tasks import DetectionModel

    net = DetectionModel("yolov8n.yaml", verbose=False).half()
    path = save({"epoch": 3, "model": None, "ema": net, "train_args": {"imgsz": 640}}, "best.pt")
    for name in [name for name in sys.modules if name.startswith("ultralytics")]:
        monkeypatch.setitem(sys.modules, name, None)
    checkpoint = read_checkpoint(path)
    assert checkpoint.entry == "ema"
    assert_same(checkpoint, net.state_dict())


def test_no_code_runs(model, save, tmp_path, assert_same):
    marker = tmp_path / "ran"

    class Calls:
        def __init__(self, function, *args):
            self.call = function, args

        def __reduce__(self):
            return self.call

    calls = [Calls(exec, f"open({str(marker)!r}, 'w')"), Calls(open, str(marker), "w")]
    for call in calls:
        assert_same(read_checkpoint(save({"model": model, "hook": call})), model.state_dict())
    with pytest.raises(CheckpointError, match="without running its code.*mkdir"):
        read_checkpoint(save({"model": model, "hook": Calls(os.mkdir, str(marker))}))
    assert not marker.exists()


def test_numpy_arrays_in_a_torch_file(save):
    state = {"a": np.arange(6.0).reshape(2, 3).T, "b": np.arange(3, dtype=">i4"), "c": np.array(2, np.float16)}
    checkpoint = read_checkpoint(save({"model": state}))
    assert {key: array.tolist() for key, array in checkpoint.items()} == {k: v.tolist() for k, v in state.items()}


def test_python_2_strings_and_cuda_tensors(model, tmp_path, assert_same):
    stream = io.BytesIO()
    torch.save(model, stream, _use_new_zipfile_serialization=False)
    stream.seek(0)
    pickles = [list(pickletools.genops(stream)) for _ in range(4)]
    data = bytearray(stream.getvalue())
    for op, arg, at in pickles[3]:
        if op.name == "BINUNICODE" and arg.isascii():
            data[at] = ord("T")
    (tmp_path / "old.pth").write_bytes(data.replace(b"T\3\0\0\0cpu", b"U\6cuda:1"))
    assert_same(read_checkpoint(tmp_path / "old.pth"), model.state_dict())


def test_the_programs_own_safe_globals_are_kept(model, save, assert_same):
    path = save(model)
    with torch.serialization.safe_globals([torch.nn.Sequential]):
        before = set(torch.serialization.get_safe_globals())
        with ThreadPoolExecutor(4) as pool:
            for checkpoint in pool.map(read_checkpoint, [path] * 8):
                assert_same(checkpoint, model.state_dict())
        assert set(torch.serialization.get_safe_globals()) == before


def test_a_newer_pickle_protocol(model, save):
    with pytest.raises(CheckpointError, match="pickle protocol 4"):
        read_checkpoint(save(model.state_dict(), pickle_protocol=4))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch can't write TorchScript")
def test_torchscript(model, tmp_path, assert_same):
    torch.jit.script(model).save(tmp_path / "script.pt")
    with pytest.raises(CheckpointError, match="TorchScript.*torch.jit.load"):
        read_checkpoint(tmp_path / "script.pt")
    assert_same(read_checkpoint(torch.jit.load(tmp_path / "script.pt")), model.state_dict())


def test_a_compiled_submodule(model, save, assert_same):
    model[0] = torch.compile(model[0], backend="eager")
    assert_same(read_checkpoint(save(model)), model.state_dict())


@pytest.mark.parametrize("contents", [{}, {"epoch": 1}, argparse.Namespace(), torch.ones(2)])
def test_a_file_without_weights(contents, save):
    with pytest.raises(CheckpointError, match="holds no model weights"):
        read_checkpoint(save(contents))


def test_storages_of_every_width_and_tensors_that_share_one(save, assert_same, monkeypatch):
    names = "float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"
    state = {name: torch.arange(6).to(getattr(torch, name)) for name in names} | {"empty": torch.ones(0)}
    state |= {"tail": state["float32"][2:], "turned": state["int64"].view(2, 3).T}
    path = save(state)
    monkeypatch.delattr(torch.serialization, "_legacy_load")  # torch 2.16 won't use it with `weights_only`
    assert_same(read_checkpoint(path), state)
