import shutil

import pytest

import trtdsl as td
from tests.support import ROOT, python

# With a GPU these run real kernels, so they belong to the tests that `-m gpu` selects.
pytestmark = [pytest.mark.gpu] if td.has_gpu() else []


@pytest.mark.parametrize("name", ["hardswish", "add_constant", "triton", "pycuda"])
def test_the_examples_run(name):
    if name == "triton" or (name == "pycuda" and td.has_gpu()):
        pytest.importorskip(name)
    if name == "pycuda" and td.has_gpu() and not shutil.which("nvcc"):
        pytest.skip("PyCUDA's compiler needs nvcc")
    result = python(ROOT / "examples" / f"{name}_plugin.py")
    assert result.returncode == 0, result.stderr
    assert ("simulator" in result.stdout) != td.has_gpu()
    if "difference" in result.stdout:
        assert float(result.stdout.split()[-1]) < 0.05
    elif name in ("add_constant", "pycuda"):
        assert {"add_constant": "[10. 11. 12. 13.]", "pycuda": "[-3. -2.  0.  2.  3.]"}[name] in result.stdout
