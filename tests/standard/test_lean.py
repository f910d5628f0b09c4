"""Our code on NVIDIA's lean runtime: standard TensorRT's real weights, plugin classes and registry, but no builder.

A process holds one TensorRT, and some of these faults are crashes, so each test is a script.
"""

import os

import pytest

from tests.standard import releases
from tests.support import python

# The lean package has another name, and a subset of the same bindings.
PRELUDE = """
import sys, numpy as np, tensorrt_lean_bindings
sys.modules["tensorrt"] = tensorrt_lean_bindings
import trtdsl as td
from trtdsl import backend
from trtdsl.backend import datatypes, messages, trt
from trtdsl.plugins.kernel import Kernel, Port
port = Port("float32", [4])
kernel = Kernel("Twice", "nodes", {"factor": 2}, [port], [port], source="// é" + "x" * 5000)
"""


def run(release, script):
    if not all(folder.is_dir() for folder in releases.folders(release)):
        pytest.skip("needs `python -m tests.standard.releases`")
    script = f"import sys; sys.path[:0] = {list(map(os.fspath, releases.folders(release)))!r}\n{PRELUDE}{script}"
    done = python("-c", script, TRTDSL_BACKEND="tensorrt")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(params=releases.SUPPORTED)
def release(request):
    return request.param


def test_weights_read_back_as_they_were_given(release):
    script = """
for dtype in np.float32, np.float16, np.int64, np.int32, np.int8:
    given = np.arange(1, 5, dtype=dtype)
    array = datatypes.repaired(datatypes.as_weights(given).numpy())  # a layer converts its weights in the same way
    print(array.tolist() == given.tolist(), array.view(np.uint8).tobytes() == given.tobytes(), trt.Weights(array).size)
"""
    assert run(release, script).splitlines() == ["True True 4"] * 5


def test_a_node_survives_its_plugins_fields(release):
    script = """
from trtdsl.plugins import standard
plugin = standard.create(kernel)
standard.register()  # as in a process that only loads the plan
creator = trt.get_plugin_registry().get_creator(plugin.plugin_name, plugin.plugin_version, plugin.plugin_namespace)
again = creator.create_plugin("layer", plugin.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
print(again.kernel == kernel, again.get_output_data_types([trt.float32]) == [trt.float32], flush=True)
import os; os._exit(0)  # TensorRT would own `again`
"""
    assert run(release, script) == "True True"


def test_plugins_can_be_dropped_and_the_program_can_end(release):
    script = """
import gc
from trtdsl.plugins import standard
for _ in range(50):
    kept = standard.create(kernel)
    gc.collect()
print(kept.num_outputs)
"""
    assert run(release, script) == "1"


def test_only_a_plan_of_another_release_is_blamed_on_the_release(release):
    script = """
for version in (*backend.version(), 26)[:4], (10, 1, 0, 27):
    print(backend.plan_refusal(b"ftrt" + bytes(20) + bytes(version), strict=True))
"""
    own, other = run(release, script).splitlines()
    assert own == "None" and f"built by TensorRT 10.1.0.27, but this is TensorRT {release};" in other


def test_tensorrts_own_plugins_are_not_listed(release):
    script = """
from trtdsl.plugins import registry, standard
standard.register()
print([(plugin.name, plugin.fields) for plugin in registry.contents(trt.get_plugin_registry())])
"""
    assert run(release, script) == "[('CustomNode', {'kernel': 'unknown'})]"


def test_each_release_says_what_it_lacks(release):
    script = """
types = td.float16, td.bfloat16
print(*map(backend.has_sound_deconvolution, types), backend.dla_refusal() is None, backend.release_warning())
"""
    assert run(release, script) == f"True False {release.startswith('11')} None"


def test_a_release_that_is_too_old_is_named():
    script = """
try:
    backend.release()
except td.UnsupportedError as error:
    print(error)
"""
    said = run(releases.TOO_OLD, script)
    assert f"is TensorRT {releases.TOO_OLD}, but trtdsl needs 10.3 or later" in said and '>=10.3,<12"' in said


def test_with_no_gpu_tracing_is_refused_with_the_way_round_it(release):
    script = """
try:
    td.has_gpu() or td.trace(td.relu, td.Input("x", (2,)))
except td.DeviceError as error:
    print(error)
"""
    if not (said := run(release, script)):
        pytest.skip("there is a GPU")
    assert "only on a GPU" in said and "TRTDSL_BACKEND=rtx" in said
