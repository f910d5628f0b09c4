"""The IPluginV3 and its creator. TensorRT-RTX has the base classes and the registry, but no layer to put it in."""

import json
import pickle

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, Add, Repeat, Reverse, SumAndProduct, TorchScale
from tests.support import noise, python
from trtdsl import backend
from trtdsl.backend import layers, trt
from trtdsl.plugins import aot, failures, nvrtc, standard
from trtdsl.plugins.kernel import size_at

SPEC = td.Input("x", (BATCH, 6))
needs_standard = pytest.mark.skipif(not backend.has_plugins(), reason="needs standard TensorRT")


def plugin_for(node, *specs, precision="fp32"):
    return standard.create(td.trace(node, *specs or [SPEC], precision=precision)._trace.graph.node_calls[0].kernel)


def reloaded(plugin):
    """As deserialization does it: the registry's creator gets the serialized fields, and nothing else."""
    standard.register()
    creator = trt.get_plugin_registry().get_creator(plugin.plugin_name, plugin.plugin_version, plugin.plugin_namespace)
    return creator.create_plugin("layer", plugin.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)


def desc(shape, dtype=None, layout=None):
    result = trt.PluginTensorDesc()
    result.dims, result.type, result.format = trt.Dims(shape), dtype or trt.float32, layout or trt.TensorFormat.LINEAR
    return result


def dynamic(**options):
    result = trt.DynamicPluginTensorDesc()
    result.desc = desc((-1, 6), **options)
    result.min, result.opt, result.max = (trt.Dims((batch, 6)) for batch in (1, 2, 8))
    return result


def test_the_creator_is_registered_once():
    assert standard.register() is standard.register()
    assert [p.fields for p in td.list_plugins() if p.namespace == "trtdsl" and p.name == "CustomNode"] == [
        {"kernel": "unknown"}
    ]


def test_types_formats_and_clones():
    plugin = plugin_for(SumAndProduct(), SPEC, td.Input("b", (6,)), precision="fp16")
    for twin in plugin.clone(), plugin.attach_to_context(None):
        assert twin is not plugin and twin.kernel == plugin.kernel
        assert all(
            twin.get_capability_interface(kind) is twin for kind in trt.PluginCapabilityType.__members__.values()
        )
        assert twin.num_outputs == 2 and twin.get_output_data_types([trt.float16] * 2) == [trt.float16] * 2
    offers = [dynamic(dtype=trt.float16), dynamic(), dynamic(dtype=trt.float16, layout=trt.TensorFormat.CHW2)]
    assert [plugin.supports_format_combination(pos, offers, 2) for pos in range(3)] == [True, False, False]


def test_the_workspace_covers_the_largest_shape():
    assert plugin_for(Reverse()).get_workspace_size([dynamic()], [dynamic()]) == 8 * 6 * 4
    assert plugin_for(Add(1)).get_workspace_size([dynamic()], [dynamic()]) == 0


@pytest.mark.parametrize("node", [Repeat(3), TorchScale(1.5)], ids=["cuda", "python"])
def test_fields_go_out_as_json_and_come_back(node):
    plugin = plugin_for(node)
    (field,) = plugin.get_fields_to_serialize()
    assert json.loads(field.data.tobytes())["name"] == type(node).__name__
    again = reloaded(plugin).kernel
    assert again == plugin.kernel and again.output_shapes([(2, 6)]) == [(2 * getattr(node, "times", 1), 6)]
    assert again.source or vars(again.node) == {"factor": 1.5}


def test_the_creator_can_be_called_through_its_base_class():
    plugin = plugin_for(Reverse())
    creator, fields = standard.register(), plugin.get_fields_to_serialize()
    again = trt.IPluginCreatorV3One.create_plugin(creator, "layer", fields, trt.TensorRTPhase.RUNTIME)
    assert again.kernel == plugin.kernel


def test_a_missing_class_is_named_when_the_plugin_is_created(monkeypatch):
    plugin = plugin_for(TorchScale(2))
    monkeypatch.delitem(td.plugins.kernel.node_classes, "TorchScale")
    with pytest.raises(td.PluginError, match="TorchScale"):
        reloaded(plugin)
    with pytest.raises(td.PluginError, match="TorchScale"):
        failures.raise_pending()


def test_damaged_fields_are_refused():
    field = trt.PluginField("kernel", pickle.dumps({}), trt.PluginFieldType.UNKNOWN)
    with pytest.raises(td.PluginError, match="damaged"):
        standard.register().create_plugin("layer", trt.PluginFieldCollection([field]), trt.TensorRTPhase.RUNTIME)
    with pytest.raises(td.PluginError, match="damaged"):
        failures.raise_pending()


def test_ahead_of_time_the_workspace_is_an_output():
    _, extra = aot.output_ports(plugin_for(Reverse()).kernel)
    assert (extra.dtype, size_at(extra.shape[0], [(5, 6)])) == ("int32", 30)


def enqueue(plugin, x):
    (shape,) = plugin.kernel.output_shapes([x.shape])
    y, scratch = torch.zeros(shape, device="cuda"), torch.zeros(x.numel(), device="cuda")
    inputs, outputs, stream = [desc(tuple(x.shape))], [desc(shape)], torch.cuda.Stream()
    torch.cuda.synchronize()
    plugin.on_shape_change(inputs, outputs)
    plugin.enqueue(inputs, outputs, [x.data_ptr()], [y.data_ptr()], scratch.data_ptr(), stream.cuda_stream)
    stream.synchronize()
    return y


@pytest.mark.gpu
@pytest.mark.parametrize("node", [Add(2), Repeat(3), Reverse(), TorchScale(2)], ids=lambda node: type(node).__name__)
def test_enqueue_on_device_pointers(node):
    plugin = reloaded(plugin_for(node)).attach_to_context(None)
    for batch in (2, 5):
        x = torch.randn(batch, 6, device="cuda")
        torch.testing.assert_close(enqueue(plugin, x), node.reference(x))


@pytest.mark.gpu
def test_an_exception_in_enqueue_is_kept_for_the_caller():
    class Raises(TorchScale):
        def kernel(self, x, y):
            raise KeyError("mine")

    with pytest.raises(KeyError):
        enqueue(plugin_for(Raises(1)), torch.zeros(2, 6, device="cuda"))
    with pytest.raises(KeyError, match="mine"):
        failures.raise_pending()


# On standard TensorRT, every other test of a node goes through the plugin too.


@needs_standard
@pytest.mark.gpu
def test_a_node_is_one_layer_of_a_plain_plan(tmp_path):
    network = td.trace(lambda x: Repeat(3)(x * 2), SPEC)
    assert [layers.kind(layer) for layer in layers.walk(network.raw)].count("PLUGIN_V3") == 1
    assert network.outputs[0].shape == ("3*batch", 6)
    network.build().save(tmp_path / "net.plan")
    (tmp_path / "net.plan.json").unlink()
    script = "import numpy as np, trtdsl as td; print(td.load('net.plan')(np.ones((2, 6), 'f')).sum())"
    assert python("-c", script, cwd=tmp_path).stdout.strip() == "72.0"


@needs_standard
@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(trt, "IPluginV3QuickAOTBuild"), reason="needs TensorRT 10.9")
def test_an_ahead_of_time_plan_loads_without_trtdsl(tmp_path):
    class Embedded(Reverse):
        aot = True

        def launch(self, x):
            return td.Launch(x.shape[0], x.shape[1], [x.shape[1]], shared=x.shape[1] * 4)

    engine = td.build(Embedded(), SPEC).save(tmp_path / "net.plan")
    np.testing.assert_array_equal(engine(noise(3, 6)), noise(3, 6)[:, ::-1])
    script = "import tensorrt as t; assert t.Runtime(t.Logger()).deserialize_cuda_engine(open('net.plan', 'rb').read())"
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_ahead_of_time_a_driver_older_than_nvrtc_gets_no_ptx():
    kernel = plugin_for(Add(1)).kernel
    assert ".target sm_80" in aot.compiled(kernel, 89, nvrtc.version())
    assert aot.compiled(kernel, 89, nvrtc.version() - 10).startswith(b"\x7fELF")


@needs_standard
@pytest.mark.gpu
def test_a_node_on_bytes_splits_the_engine_beside_a_plugin():
    engine = td.build(lambda x: Add(0.5)(Add(1)(x).float()), td.Input("x", (4,), "uint8"))
    assert engine.serialized.is_bundle and engine(np.uint8([0, 1, 2, 200])).tolist() == [1.5, 2.5, 3.5, 201.5]


@needs_standard
@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(trt, "IPluginV3QuickAOTBuild"), reason="needs TensorRT 10.9")
def test_two_ahead_of_time_nodes():
    class Embedded(Repeat):
        aot = True

    assert td.build(lambda x: Embedded(2)(Embedded(3)(x)), SPEC)(noise(2, 6)).shape == (12, 6)
