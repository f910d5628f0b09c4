"""Saving and loading."""

import json
import os
import warnings

import numpy as np
import pytest

import trtdsl as td
from tests.released.models import around_a_node
from tests.support import ROOT, noise, python
from trtdsl import backend
from trtdsl.core import storage
from trtdsl.runtime import files
from trtdsl.runtime.serialized import SerializedEngine

BATCH = td.Dim("batch", 1, 2, 4)


def scaled(factor):
    return td.build(lambda x: {"y": x * factor, "z": (x.sum(1), x > 0)}, td.Input(f"x{factor}", (BATCH, 3)))


@pytest.fixture
def path(tmp_path):
    engine = scaled(2)
    engine.notes["labels"] = ["a", "ü"]
    engine.save(tmp_path / "new folder" / "net.plan")
    return tmp_path / "new folder" / "net.plan"


def test_a_saved_engine_is_a_plain_plan_with_metadata_beside_it(path):
    assert sorted(os.listdir(path.parent)) == ["net.plan", "net.plan.json"]
    assert backend.describe_plan(path.read_bytes()) == (backend.name(), backend.release())
    engine = td.load(path)
    assert engine.inputs == [td.Input("x2", (BATCH, 3))] and engine.notes == {"labels": ["a", "ü"]}
    assert [str(output) for output in engine.outputs] == [
        "y: float32 (batch, 3)",
        "z.0: float32 (batch,)",
        "z.1: bool (batch, 3)",
    ]


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_an_interrupted_save_leaves_a_usable_pair(path, monkeypatch, failing):
    replace, calls, engine = os.replace, [], scaled(3)

    def interrupted(*paths):
        calls.append(paths)
        if len(calls) > failing:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        engine.save(path)
    monkeypatch.undo()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert td.load(path).inputs[0].name == ("x3" if failing == 2 else "x2")
    assert len(os.listdir(path.parent)) == 2


def test_a_save_that_cannot_work_says_why_and_loses_nothing(path):
    engine = scaled(3)
    with pytest.raises(td.EngineError, match="is a folder"):
        engine.save(path.parent)
    with pytest.raises(td.EngineError, match="can't write"):
        engine.save(path / "under a file.plan")
    engine.notes["bad"] = object()
    with pytest.raises(td.EngineError, match="notes must be JSON"):
        engine.save(path)
    assert td.load(path).inputs[0].name == "x2"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: b"", "is empty"),
        (lambda plan: plan[:20], "cut off"),
        (lambda plan: plan[: len(plan) // 2], "cut off"),
        (lambda plan: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda plan: b"<html>" * 20, "no TensorRT plan"),
        (lambda plan: b"PK\3\4" + plan, "no engine bundle"),
    ],
)
def test_a_damaged_plan_is_named_as_such(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(td.EngineError, match=message):
        td.load(path)


def test_a_plan_behind_ultralytics_header(path):
    metadata, plan = {"author": "Ultralytics", "names": {"0": "crate"}}, path.read_bytes()
    header = json.dumps(metadata).encode().ljust(int.from_bytes(b"PK", "little"))  # its length reads as a zip's mark
    (best := path.with_name("best.bin")).write_bytes(content := len(header).to_bytes(4, "little") + header + plan)
    engine = td.load(best)
    assert (engine.notes, engine.serialized.plans) == ({"ultralytics": metadata}, [plan])
    assert files.is_engine(best)
    for size, message in (20, "Ultralytics header is cut off"), (len(content) - 9, "cut off after"):
        best.write_bytes(content[:size])
        with pytest.raises(td.EngineError, match=message):
            td.load(best)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def test_a_plan_whose_bytes_changed_is_refused(path):
    plan = path.read_bytes()
    for place in np.linspace(28, len(plan) - 1, 20, dtype=int):
        path.write_bytes(flipped(plan, place))
        with pytest.raises(td.EngineError, match="bytes have changed.*net.plan.json"):
            td.load(path)


def test_a_plan_that_another_tool_replaced_loads_bare(path):
    (plan,) = td.build(td.relu, td.Input("x", (2,))).serialized.plans
    path.write_bytes(plan)
    with pytest.warns(UserWarning, match="describes another plan"):
        assert td.load(path).serialized == SerializedEngine([plan])


@pytest.mark.skipif(backend.has_plugins(), reason="custom nodes split an engine only where there are no plugins")
def test_a_changed_bundle_is_refused_or_still_the_same(path):
    engine = td.build(around_a_node, td.Input("x", (4,))).save(path)
    assert os.listdir(path.parent) == ["net.plan"]
    content, whole, refused = path.read_bytes(), files.read(path), 0
    assert whole.plans == engine.serialized.plans
    places = [*range(0, len(content), len(content) // 50), *range(len(content) - 200, len(content))]
    for place in places:  # the end of a zip is its list of files, which no checksum covers
        path.write_bytes(flipped(content, place))
        try:
            found = files.read(path)
        except td.EngineError:
            refused += 1
        else:
            assert (found.plans, found.to_json()) == (whole.plans, whole.to_json())
    assert refused > 50


def test_a_plan_from_another_release_names_both(path):
    plan = path.read_bytes()
    path.with_name("old.plan").write_bytes(plan[:24] + bytes([1, 0, 2, 3]) + plan[28:])
    with pytest.raises(td.EngineError, match=rf"1\.0\.2\.3.*{backend.release()}"):
        td.load(path.with_name("old.plan"))
    path.with_name("other.plan").write_bytes((b"ftrt" if backend.is_rtx() else b"vtrt") + plan[4:])
    with pytest.raises(td.EngineError, match="TRTDSL_BACKEND"):
        td.load(path.with_name("other.plan"))
    with pytest.raises(td.EngineError, match="can't read.*absent.plan"):
        td.load(path.with_name("absent.plan"))


def test_metadata_that_is_newer_damaged_or_stale(path):
    beside = path.with_name("net.plan.json")
    data = json.loads(beside.read_text())
    beside.write_text(json.dumps(data | {"version": 99}))
    with pytest.raises(td.EngineError, match="version 99.*upgrade"):
        td.load(path)
    beside.write_text(json.dumps(data)[:100])
    with pytest.raises(td.EngineError, match="net.plan.json is damaged"):
        td.load(path)
    beside.write_text(json.dumps(data | {"checksum": storage.digest(b"another"), "size": 7}))
    with pytest.warns(UserWarning, match="describes another plan"):
        assert td.load(path).notes == {}


def test_version_1_metadata_opens_whole():
    data = json.loads((ROOT / "tests/runtime/engine-v1.json").read_text())
    serialized = SerializedEngine.from_json(data, [])
    assert serialized.inputs == [td.Input("x", (BATCH, 3))] and serialized.kernels[0].attributes == {"value": 2.0}
    written = json.loads(json.dumps(serialized.to_json()))
    assert {key: written[key] for key in data} == data


@pytest.mark.gpu
def test_a_plan_runs_in_a_new_process_with_and_without_its_metadata(path):
    script = "import sys, numpy as np, trtdsl as td; print(td.load(sys.argv[1])(np.ones((1, 3), 'f'))['y'].tolist())"
    assert python("-c", script, path).stdout.strip() == "[[2.0, 2.0, 2.0]]"
    path.with_name("net.plan.json").unlink()
    engine, x = td.load(path), noise(4, 3)
    y, total, _ = engine(x2=x)
    np.testing.assert_allclose(y, x * 2)
    np.testing.assert_allclose(total, x.sum(1), atol=1e-6)
    with pytest.raises(td.ShapeError, match=r"1\.\.4"):
        engine(noise(5, 3))


@pytest.mark.gpu
def test_a_gpu_that_rtx_refuses_points_to_standard_tensorrt(tmp_path):
    if not backend.is_rtx() or backend.version() < (1, 7) or td.cuda.device().capability != 90:
        pytest.skip("needs a GPU that RTX refuses, such as Hopper from 1.7 on")
    result = python("-m", "zoo.mnist", "--build", "--bench", cwd=tmp_path)
    assert result.returncode and (tmp_path / "mnist.plan").exists()
    assert td.cuda.device().name in result.stderr and "[tensorrt]" in result.stderr
    assert "Traceback" not in result.stderr
    assert "==1.6.1.120" in result.stderr and "==1.6.1.120" in python("-m", "trtdsl", "doctor").stdout
    with pytest.raises(td.DeviceError, match=r"\[tensorrt\]"):
        td.load(tmp_path / "mnist.plan")
