"""Building and running with neither torch nor PyCUDA."""

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

import trtdsl as td
from tests.support import noise, python, relative_error
from tests.zoo.seeded import seed

SCRIPT = """
import sys
sys.modules.update(torch=None, pycuda=None)
import numpy as np, trtdsl as td, zoo

class Twice(td.CustomNode):
    elementwise = "y = x * 2;"

    def reference(self, x):
        return x * 2

model, x = zoo.load("resnet50", "weights.safetensors"), np.load("x.npy")
for name, function in {"plain": model, "node": lambda x: Twice()(model(x))}.items():
    engine = td.build(function, td.Input("x", x.shape), precision="fp16").save(f"{name}.plan")
    print(engine.verdict)
    if td.has_gpu():
        np.save(name, td.load(f"{name}.plan")(x))
"""


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["builds", "runs"])
def test_resnet50_and_a_cuda_node(tmp_path, runs):
    x = noise(2, 3, 64, 64)
    reference = seed(torchvision.models.resnet50(), x)
    save_file(reference.state_dict(), tmp_path / "weights.safetensors")
    np.save(tmp_path / "x.npy", x)
    done = python("-W", "error::UserWarning", "-c", SCRIPT, cwd=tmp_path, TRTDSL_MEMORY="")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Not checked") == 2
    assert td.load(tmp_path / "node.plan").outputs[0].shape == (2, 1000)
    for name, factor in {"plain": 1, "node": 2}.items() if runs else ():
        assert relative_error(np.load(tmp_path / f"{name}.npy"), reference(torch.from_numpy(x)) * factor) < 1e-2
