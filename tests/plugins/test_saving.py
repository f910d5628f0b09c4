"""Engines with custom nodes, saved and then loaded by a process that hasn't defined them."""

import pickle

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, TOLERANCE, TorchScale, residual_pair
from tests.support import noise, python, relative_error

NAMES_IT = """
import sys, numpy as np, trtdsl as td
try:
    td.load("net.plan")
except td.PluginError as error:
    print(error)
assert "tests.plugins.nodes" not in sys.modules and "torch" not in sys.modules
engine = td.load("net.plan", allow_code=True)
print(engine(np.float32([1, 2])) if td.has_gpu() else engine.serialized.kernels[0].node.factor)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_cuda_node_runs_in_a_new_process_without_its_class(tmp_path, precision):
    model, twin = residual_pair()
    td.build(model, td.Input("image", (BATCH, 3, 9, 7)), precision=precision).save(tmp_path / "net.plan")
    np.save(tmp_path / "x.npy", x := noise(5, 3, 9, 7) * 3)
    script = "import numpy as np, trtdsl as td; np.save('y.npy', td.load('net.plan')(np.load('x.npy')))"
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert relative_error(np.load(tmp_path / "y.npy"), twin(torch.from_numpy(x))) < TOLERANCE[precision]


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_missing_class_is_named_and_imported_only_with_allow_code(tmp_path, on_gpu):
    td.build(TorchScale(3), td.Input("x", (2,))).save(tmp_path / "net.plan")
    result = python("-c", NAMES_IT, cwd=tmp_path, **{} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stderr
    assert "TorchScale, from the module tests.plugins.nodes" in result.stdout
    assert result.stdout.splitlines()[-1] == ("[3. 6.]" if on_gpu else "3.0")


def cell(version, module=__name__):
    body = {"kernel": lambda self, x, y: y.fill_(version), "reference": lambda self, x: x, "__module__": module}
    return type("Cell", (td.CustomNode,), body)


def test_loading_takes_the_latest_definition_of_a_class(tmp_path):
    old = cell(1)
    engine = td.build(old(), td.Input("x", (2,))).save(tmp_path / "net.plan")
    new = cell(2)
    assert type(td.load(tmp_path / "net.plan").serialized.kernels[0].node) is new
    assert type(engine.serialized.kernels[0].node) is old


def test_a_class_of_the_same_name_in_another_module_is_not_taken_for_it(tmp_path, monkeypatch):
    td.build(cell(1, "first")(), td.Input("x", (2,))).save(tmp_path / "net.plan")
    monkeypatch.delitem(td.plugins.kernel.node_classes, "Cell")
    cell(2, "second")
    with pytest.raises(td.PluginError, match="Cell, from the module first"):
        td.load(tmp_path / "net.plan")
    with pytest.raises(td.PluginError, match="can't import first"):
        td.load(tmp_path / "net.plan", allow_code=True)


def test_an_engine_keeps_the_attributes_that_it_was_traced_with():
    node = TorchScale(2)
    engine = td.build(node, td.Input("x", (2,)))
    node.factor = 5
    assert engine.serialized.kernels[0].node.factor == 2


def test_an_engine_with_a_local_cuda_node_can_be_pickled():
    class Local(td.CustomNode):
        elementwise = "y = -x;"

        def reference(self, x):
            return -x

    engine = td.build(Local(), td.Input("x", (2,)))
    assert pickle.loads(pickle.dumps(engine)).serialized == engine.serialized
