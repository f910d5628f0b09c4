"""Every TensorRT name in our source, against the full bindings of standard releases.

Those can't be imported without the builder's library, so their names are read as text from the binary. That shows that
a name exists, but not on which class.
"""

import ast
import functools
import inspect
import re

import pytest

from tests.standard import releases
from tests.support import ROOT
from trtdsl.backend import trt

# Names that a release lacks, by the first of ours that has them. The code asks for each, or never reaches it there.
SINCE = {
    "10.9.0.34": """
        add_cumulative CUMULATIVE CumulativeOperation exclusive add_squeeze SQUEEZE add_unsqueeze UNSQUEEZE
        add_dynamic_quantize DYNAMIC_QUANTIZE block_size scale_type
        add_plugin aot_impl from_shape_expr register KernelLaunchParams ShapeExpr SymExprs SymInt32 SymIntExprs
    """,
    "11.4.0.106": """
        add_attention attention IAttention ATTENTION_INPUT ATTENTION_OUTPUT causal causal_kind LOWER_RIGHT UPPER_LEFT
        norm_op normalization_quantize_scale query_lengths key_value_lengths add_normalization_v2 is_v2 add_moe MOE
        add_kv_cache_update KV_CACHE_UPDATE cache_mode get_aliased_input_tensor
        add_rotary_embedding ROTARY_EMBEDDING interleaved rotary_embedding_dim
    """,
}
RTX_ONLY = """
    ComputeCapability get_compute_capability set_compute_capability num_compute_capabilities is_stream_capturable
    create_runtime_config set_execution_context_allocation_strategy create_runtime_cache set_runtime_cache deserialize
    DynamicShapesKernelSpecializationStrategy dynamic_shapes_kernel_specialization_strategy EAGER
"""
# Words that we use for something else than TensorRT does, or only on a layer that the release lacks.
OTHERS = "__get__ trtdsl mask query seek update write"


def text_of(release):
    package = releases.folders(release)[0] / "tensorrt_bindings"
    if not package.is_dir():
        pytest.skip("needs `python -m tests.standard.releases`")
    sources = [re.sub(rb"\W", b"\0", path.read_bytes()) for path in package.rglob("*.py")]
    return b"\0".join([next(package.glob("tensorrt.*")).read_bytes(), *sources])


@functools.cache
def names_used():
    """Our words that the loaded TensorRT knows too, and all that we ask of `trt` or add to a network."""
    words, direct = set(), set()
    for path in (ROOT / "trtdsl").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute):
                (direct if re.fullmatch(r"(trt|quick)\.[\w.]+", ast.unparse(node)) else words).add(node.attr)
            elif isinstance(node, ast.keyword | ast.FunctionDef):
                words.add(getattr(node, "arg", None) or getattr(node, "name", ""))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." not in node.value:
                words.update(node.value.split())
    module = inspect.getmodule(trt.Builder)
    classes = [value for value in vars(module).values() if inspect.isclass(value)]
    known = {name for owner in (module, *classes) for name in vars(owner) if not name.startswith("_")}
    known |= {"add_plugin", "add_plugin_v2", "add_plugin_v3", "load_runtime", "engine_host_code_allowed", "DLA_core"}
    return direct | (known & (words | {f"add_{word}" for word in words}))


@pytest.mark.parametrize("release", releases.SUPPORTED)
def test_every_name_is_there_or_known_to_be_missing(release):
    text, later = text_of(release), releases.SUPPORTED[releases.SUPPORTED.index(release) + 1 :]
    missing = {name for name in names_used() if name.encode() + b"\0" not in text}
    assert len(names_used()) > 400
    assert not missing - set(" ".join([RTX_ONLY, OTHERS, *map(SINCE.get, later)]).split())
