"""RTX's plans hold the source of its element-wise kernels, so some faults show with no GPU."""

import re

import pytest

from trtdsl import backend


def has_an_unused_pointer(plan):
    """Whether a kernel never touches one of the tensors that it is given."""
    if not backend.compiles_just_in_time():
        pytest.skip("only RTX's plans hold source")
    kernels = re.findall(rb"__global__ void __myl_\w+\(([^)]*)\)\s*\{(.*?)\n\}", plan, re.DOTALL)
    assert kernels
    return any(
        not re.search(name + rb"\b", body)
        for parameters, body in kernels
        for name in re.findall(rb"\*[^,]*?(__v\d+)", parameters)
    )
