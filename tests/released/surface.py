"""The public names, signatures and flags, as JSON."""

import argparse
import importlib
import inspect
from unittest import mock

import numpy as np

import trtdsl as td

MODULES = (
    "trtdsl",
    "trtdsl.nn",
    "trtdsl.nn.functional",
    "trtdsl.nn.init",
    "trtdsl.functional",
    "trtdsl.command",
    "zoo",
)


def resolve(name):
    """The object for a name such as "trtdsl.nn:Conv2d.forward"."""
    module, _, attributes = name.partition(":")
    found = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def parameters(value):
    """A callable's parameters, written as "name", "name=default", "*args", "keyword:name" and "position:name"."""
    if value is td.Engine or value is td.Network:  # only the library creates these, from its own records
        return None
    if (
        not callable(value)
        or isinstance(value, np.dtype)
        or str(getattr(value, "__module__", "")).startswith(("numpy", "ml_dtypes", "typing"))
    ):
        return None
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # a built-in
        return None
    marks = {"POSITIONAL_ONLY": "position:", "KEYWORD_ONLY": "keyword:", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name, "") + p.name + (f"={_shown(p.default)}" if p.default is not p.empty else "")
        for p in found
    ]


def _shown(default):
    return getattr(default, "__name__", None) or repr(default)


def flags(main, *arguments):
    """Each option of a command, with its default and its choices."""

    class Found(Exception):
        pass

    def stop(parser, *args, **kwargs):
        raise Found(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
            main([])
    except Found as found:
        (parser,) = found.args
    for argument in arguments:
        parser = next(a for a in parser._actions if isinstance(a.choices, dict)).choices[argument]
    return {
        flag: {"default": action.default, "nargs": action.nargs, "choices": action.choices and list(action.choices)}
        for action in parser._actions
        for flag in action.option_strings
    }


def commands():
    main, zoo_main = resolve("trtdsl.cli:main"), resolve("zoo.__main__:main")
    found = {f"trtdsl {name}": flags(main, name) for name in ("doctor", "inspect", "bench", "build")}
    return {"trtdsl": flags(main), **found, "zoo": flags(zoo_main)}


def results():
    """An object of each public class that only the library creates."""
    model, spec, x = td.nn.Linear(2, 2).init_random(), td.Input("x", (1, 2)), np.ones((1, 2), np.float32)
    graphs = []
    net = td.trace(lambda x: graphs.append(x.network) or model(x), spec)
    comparison, report = td.compare(net, net, x), td.precision_report(net, x)
    return {
        "net": net,
        "x.network": graphs[0],
        "net.outputs[0]": net.outputs[0],
        "engine": net.build(),
        "calibration": td.calibrate(model, spec, batches=[x]),
        "summary": net.summary(),
        "drawing": net.draw(),
        "comparison": comparison,
        "report": report,
        "report.rows[0]": report.rows[0],
    }
