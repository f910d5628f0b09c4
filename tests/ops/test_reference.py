"""Holds docs/operations.md to the code, and the code's signatures to torch's."""

import inspect
import re

import pytest
import torch
import torchvision

import trtdsl as td
from tests.support import ROOT
from trtdsl import functional as F
from trtdsl import nn
from trtdsl.compat import torch_names

METHODS = [name for name in vars(td.Tensor) if not name.startswith("_") and hasattr(torch.Tensor, name)]
VISION = "deform_conv2d", "roi_align"
SPACES = {
    "td": (td, torch, torch_names.__all__),
    "F": (F, torch.nn.functional, F.__all__),
    "nn": (nn, torch.nn, [name for name in nn.__all__ if name not in ("Conv", "functional", "init", "utils")]),
    "Tensor": (td.Tensor, torch.Tensor, METHODS),
}
EVERYTHING = {
    f"{space}.{name}": (getattr(ours, name), getattr(torchvision.ops if name in VISION else theirs, name, None))
    for space, (ours, theirs, names) in SPACES.items()
    for name in names
}
SKIPPED = "self", "min_value", "max_value"  # the last two are deprecated spellings, and refused as unknown
PYTHON_NAMES = {"self": "input", "sections": "indices_or_sections"}  # where a schema has another


def table(heading):
    """The names in each cell of the tables under a heading."""
    section = (ROOT / "docs/operations.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    bodies = re.findall(r"^\|-.*\n((?:\|.*\n)+)", section, re.MULTILINE)
    rows = [line.strip("|").split("|") for line in "".join(bodies).splitlines()]
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def body(value):
    return value.__init__ if isinstance(value, type) else value


def refused(value):
    return getattr(body(value), "refused", ())


def test_the_docs_list_every_name():
    rows = [(space, name) for _, spaces, names in table("Names") for space in spaces for name in names]
    listed = [f"{space}.{name.removesuffix('[_]')}" for space, name in rows]
    listed += [f"Tensor.{name.replace('[_]', '_')}" for space, name in rows if space == "Tensor" and "[_]" in name]
    assert sorted(listed) == sorted(EVERYTHING)


def test_every_name_is_one_of_torchs():
    assert [name for name, (_, theirs) in EVERYTHING.items() if theirs is None] == []


def test_the_docs_list_every_refused_argument():
    listed = {(owner, argument) for (argument,), owners in table("Unsupported arguments") for owner in owners}
    assert listed == {(name, argument) for name, (ours, _) in EVERYTHING.items() for argument in refused(ours)}


@pytest.mark.parametrize("name", [name for name, (ours, _) in EVERYTHING.items() if refused(ours)])
def test_a_refusal_names_the_argument(name):
    ours, _ = EVERYTHING[name]
    required = [p for p in inspect.signature(ours).parameters.values() if p.default is p.empty]
    for argument in refused(ours):
        with pytest.raises(td.UnsupportedError, match=argument):
            ours(*[1] * len(required), **{argument: "anything"})


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD and p.name not in SKIPPED]


def with_plain_defaults(parameters):
    return [(name, getattr(default, "__name__", default)) for name, default in parameters]


def accepts(function, name):
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def differences_from_python(ours, theirs):
    own, wanted = (with_plain_defaults(positional(f)) for f in (ours, theirs))
    keywords = [p.name for p in inspect.signature(theirs).parameters.values() if p.kind == p.KEYWORD_ONLY]
    order = [] if own[: len(wanted)] == wanted else [f"takes {own}, not {wanted}"]
    return order + [f"lacks {name}" for name in keywords if not accepts(ours, name)]


def test_layers_and_functions_have_torchs_arguments_and_defaults():
    faults = {}
    for name, (ours, theirs) in EVERYTHING.items():
        in_python = name.startswith(("nn.", "F.")) or name.removeprefix("td.") in (*VISION, "stft")
        pairs = [(body(ours), body(theirs))] if in_python and name != "nn.Parameter" else []
        if hasattr(theirs, "forward") and theirs.forward is not torch.nn.Module.forward:
            pairs.append((ours.forward, theirs.forward))
        for own, wanted in pairs:
            if inspect.isfunction(wanted) and positional(wanted) and (found := differences_from_python(own, wanted)):
                faults[name] = found
    assert faults == {}


def test_built_in_functions_take_arguments_in_the_order_of_one_of_torchs_overloads():
    """An argument in another place would be misread in silence. One that we lack is refused by name."""
    faults = {}
    for name, (ours, theirs) in EVERYTHING.items():
        schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name.partition('.')[2]}")
        if not inspect.isfunction(ours) or inspect.isfunction(theirs) or not schemas:
            continue
        overloads = [[PYTHON_NAMES.get(a.name, a.name) for a in s.arguments if not a.kwarg_only][1:] for s in schemas]
        own = [p.name for p in inspect.signature(ours).parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD][1:]
        if name == "Tensor.where":  # its schema has the condition first
            own[0] = "input"
        if (
            not any(own[: len(names)] == names[: len(own)] for names in overloads if names or not any(overloads))
            and own
        ):
            faults[name] = own, overloads
    assert faults == {}
