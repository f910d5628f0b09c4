"""RTX's plans hold the source of its element-wise kernels, so some faults show with no GPU."""

import re
from collections import defaultdict

import pytest

from trtdsl import backend


def _kernels(plan):
    if not backend.compiles_just_in_time():
        pytest.skip("only RTX's plans hold source")
    kernels = re.findall(rb"__global__ void __myl_\w+\(([^)]*)\)\s*\{(.*?)\n\}", plan, re.DOTALL)
    assert kernels
    return kernels


def longest_kernel(plan):
    """In lines. RTX inlines whatever a gather reads, and the time to compile grows faster than the result."""
    _kernels(plan)
    return max(text.rpartition(b"__global__")[2].count(b"\n") for text in plan.split(b"\0") if b"__global__" in text)


def count_launches(plan):
    """How many kernels a run starts, by the program that the plan holds as text."""
    _kernels(plan)
    program = max((text for text in plan.split(b"\0") if b"n_streams" in text), key=len)
    return len(re.findall(rb"^\s*(?!wait|signal)\w+=\{ name=.* stream=\d", program, re.MULTILINE))


def has_products_that_may_collide(plan):
    """Whether it has unbatched, row-major products that differ only in width, or one of dynamic width."""
    _kernels(plan)
    widths = defaultdict(set)
    for text in (text for text in plan.split(b"\0") if b"n_streams" in text):
        found = re.findall(rb' dims=\{([^}]*)\}.* name="([^"]*)".* strides=\{([^}]*)\}', text)
        tensors = {name: (re.sub(rb'"\S*', b"?", dims).split(), strides.split()) for dims, name, strides in found}
        for names in re.findall(rb'fully_connected=.* input=\{"([^"]*)" "([^"]*)"', text):
            (left, _), ((*batch, _, width), strides) = map(tensors.get, names)
            if set(batch) <= {b"1"} and strides[-1] == b"1" != strides[-2]:
                widths[tuple(left[-2:])].add(width)
    return any(len(found) > 1 or b"?" in found for found in widths.values())


def attention_sums(plan):
    """The types in which its fused attention kernels sum."""
    _kernels(plan)
    return {name.decode() for name in re.findall(rb"\.initialize\((?:DATA_TYPE_\w+, ){2}DATA_TYPE_(\w+)", plan)}


def has_an_unused_pointer(plan):
    """Whether a kernel never touches one of the tensors that it is given."""
    return any(
        not re.search(name + rb"\b", body)
        for parameters, body in _kernels(plan)
        for name in re.findall(rb"\*[^,]*?(__v\d+)", parameters)
    )


def splits_an_index_wrongly(plan):
    """Whether a kernel takes an index below one size for that of two axes, whose sizes don't divide it."""
    for _, body in _kernels(plan):
        for index, size in re.findall(rb"(__v\d+) = \(__v\d+ / \d+\) % (\d+);", body):
            parts = re.findall(rb"= " + index + rb" % (\d+);", body)
            # A remainder with no quotient is no split: padding computes those.
            if any(int(size) % int(part) and b"= %s / %s;" % (index, part) in body for part in parts):
                return True
    return False


def fuses_past_a_clip(plan):
    """Whether a convolution that has taken in an upper bound is fused with more, in a small program of its own."""
    _kernels(plan)
    inner = [text for text in plan.split(b"\0") if b"n_streams" in text and b"region=runtime-fusion-consts" in text]
    return any(re.search(rb"relu=true relu_high=(?!7F800000|7F7FFFFF)", text) for text in inner)
