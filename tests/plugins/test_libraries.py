"""C++ plugins: loading their libraries, checking their fields, and engines that need them."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error
from trtdsl import backend
from trtdsl.backend import trt
from trtdsl.plugins import fields, registry

ROI_ALIGN = {"output_height": 2, "output_width": 2, "sampling_ratio": 2, "spatial_scale": 1, "mode": 1}
has_roi_align = pytest.mark.skipif(not registry.is_registered(("ROIAlign_TRT", "2", "")), reason="no ROIAlign_TRT 2")


@pytest.fixture
def library(tmp_path):
    def compile_as(name, export="getCreators", *options):
        if not shutil.which("g++"):
            pytest.skip("needs g++")
        path, source = tmp_path / f"lib{name}.so", Path(__file__).with_name("library.cpp")
        macros = [f'-DNAME="{name}"', f"-DEXPORT={export}", f"-DV2={int('V2' in name)}"]
        subprocess.run(["g++", "-shared", "-fPIC", *macros, *options, source, "-o", path], check=True)
        return path

    return compile_as


@pytest.mark.parametrize(
    ("name", "export"), [("V3", "getCreators"), ("V2", "getCreators"), ("OldV2", "getPluginCreators")]
)
def test_a_library_is_loaded_once_and_listed(library, name, export):
    path = library(name, export)
    if export == "getPluginCreators" and backend.is_rtx():
        with pytest.raises(td.PluginError, match="no longer read getPluginCreators"):
            td.load_plugins(path)
        return
    (info,) = td.load_plugins(path)
    assert info == (name, "3", "tests", {"alpha": "float32"}, str(path))
    assert td.load_plugins(path) == [info] and info in td.list_plugins()
    with pytest.raises(td.PluginError, match="refuses these fields; it was given no alpha"):
        fields.create(registry.find(info[:3]), {})


def test_a_library_that_registers_as_it_loads(library):
    script = f"__import__('trtdsl').plugins.registry.ready().load_library('{library('Itself')}')"
    path = library("Outer", "somethingElse", f'-DON_LOAD="{script}"')
    assert [(info.name, info.library) for info in td.load_plugins(path)] == [("Itself", str(path))]


def test_files_that_hold_no_plugins(library, tmp_path):
    with pytest.raises(td.PluginError, match="no plugin library at"):
        td.load_plugins(tmp_path / "absent.so")
    (tmp_path / "text.so").write_text("no library")
    with pytest.raises(td.PluginError, match="can't load"):
        td.load_plugins(tmp_path / "text.so")
    path = library("Unexported", "somethingElse")
    for _ in range(2):
        with pytest.raises(td.PluginError, match="registered no new plugin"):
            td.load_plugins(path)


def engine_that_needs(folder, name, library):
    td.build(lambda x: x + 1, td.Input("x", (2,))).save(folder / "net.plan")
    data = json.loads((folder / "net.plan.json").read_text())
    data["plugins"] = [{"name": name, "version": "3", "namespace": "tests", "library": str(library)}]
    (folder / "net.plan.json").write_text(json.dumps(data))
    return folder / "net.plan"


def test_a_library_that_an_engine_names_is_loaded_only_with_allow_code(library, tmp_path):
    plan = engine_that_needs(tmp_path, "Needed", path := library("Needed"))
    with pytest.raises(td.PluginError, match=r"Needed \(version 3, namespace tests\).*libNeeded.so.*allow_code"):
        td.load(plan)
    assert not registry._is_open(str(path))
    td.load(plan, allow_code=True)
    assert "Needed" in repr(td.load(plan))


def test_a_library_that_has_gone_is_named(tmp_path):
    with pytest.raises(td.PluginError, match="plugin Gone.*no plugin library at"):
        td.load(engine_that_needs(tmp_path, "Gone", tmp_path / "gone.so"), allow_code=True)


@has_roi_align
def test_an_unknown_plugin_gets_near_names():
    with pytest.raises(td.PluginError, match=r"ROIAlign \(version 1\) isn't.*ROIAlign_TRT \(version 2\)"):
        registry.find(("ROIAlign", "1", ""))


@has_roi_align
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"output_hieght": 2}, "did you mean output_height"),
        ({"zzz": 2}, "its fields are .*spatial_scale"),
        ({"mode": 1.5}, "int32 field mode.*whole numbers"),
        ({"mode": 2**40}, "out of range"),
        ({"spatial_scale": "big"}, "float32 field spatial_scale"),
        ({"spatial_scale": 1e60}, "out of range"),
    ],
)
def test_fields_are_checked_against_the_creators(values, message):
    with pytest.raises(td.PluginError, match=message):
        fields.create(registry.find(("ROIAlign_TRT", "2", "")), values)


def test_fields_arrive_in_the_types_that_the_creator_declares():
    kinds, seen = {"a": "INT32", "b": "FLOAT32", "c": "CHAR", "d": "BF16", "e": "DIMS", "f": "UNKNOWN"}, {}

    class Creator(trt.IPluginCreatorV3One):
        def create_plugin(self, name, collection, phase):
            seen.update({f.name: (f.size, None if f.name in "de" else f.data.tolist()) for f in collection})
            return "a plugin"

    creator = Creator()
    declared = [trt.PluginField(name, b"", getattr(trt.PluginFieldType, kind)) for name, kind in kinds.items()]
    creator.name, creator.field_names = "Mine", trt.PluginFieldCollection(declared)
    values = {"a": [1, 2], "b": torch.tensor([[3]]), "c": "hi", "d": [1.0, 2.0], "e": (4, 5), "f": b"\1"}
    _, arrays = fields.create(creator, values)
    assert seen == {
        "a": (2, [1, 2]), "b": (1, [3.0]), "c": (3, [104, 105, 0]), "d": (2, None), "e": (1, None), "f": (1, [1]),
    }  # fmt: skip
    assert arrays["e"].view(np.int32)[:6:2].tolist() == [2, 4, 5]


@pytest.mark.skipif(backend.has_plugins(), reason="this TensorRT has plugin layers")
def test_rtx_refuses_a_plugin_layer():
    with pytest.raises(td.UnsupportedError, match=r"TensorRT-RTX.*ROIAlign_TRT.*\[tensorrt\].*CustomNode"):
        td.trace(td.Plugin("ROIAlign_TRT", "2", **ROI_ALIGN), td.Input("x", (1, 1, 4, 4)))


@pytest.mark.gpu
@pytest.mark.skipif(not backend.has_plugins(), reason="needs standard TensorRT")
@pytest.mark.parametrize("version", ["1", "2"], ids=["V2", "V3"])
def test_a_registered_plugin_runs_simulates_and_is_recorded(tmp_path, version):
    ops = pytest.importorskip("torchvision.ops")
    if not registry.is_registered(("ROIAlign_TRT", version, "")):
        pytest.skip("this release lacks the plugin")

    def reference(x, boxes, images):
        return ops.roi_align(x, [boxes], 2, sampling_ratio=2, aligned=True)

    layer = td.Plugin("ROIAlign_TRT", version, reference=reference, coordinate_transformation_mode=1, **ROI_ALIGN)
    network = td.trace(layer, td.Input("x", (1, 2, 8, 8)), td.Input("boxes", (1, 4)), td.Input("images", (1,), "int32"))
    network.build().save(tmp_path / "net.plan")
    engine, values = td.load(tmp_path / "net.plan"), (noise(1, 2, 8, 8), np.float32([[1, 1, 6, 5]]), np.int32([0]))
    assert relative_error(engine(*values), network.simulate(*values)) < 1e-4
    assert engine.serialized.plugins == [{"name": "ROIAlign_TRT", "version": version, "namespace": "", "library": None}]
