"""Writes what a release promises to keep: `python -m tests.released.record tests/released/COMMIT`.

A plan is tied to its TensorRT release, so each run adds an archive of engines for the one that is loaded.
"""

import importlib
import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import trtdsl as td
import zoo
from tests.released import models, surface
from tests.support import noise
from trtdsl import backend
from trtdsl.passes import rewrites

INTERNAL = {"value", "write", "view_of", "is_view", "become", "is_constant", "assign", "weights_from", "replayer", "at"}
MEMBERS = {
    "net": "raw inputs outputs model sites precision calibration simulate fetch add_output summary draw retrace build",
    "x.network": "raw wrap constant",
    "net.outputs[0]": "name shape dtype",
    "engine": "map save to refit benchmark profile device from_cache notes inputs outputs",
    "calibration": "ranges method batches save load",
    "summary": "rows parameters flops",
    "drawing": "save svg",
    "comparison": "ok first unmatched verdict rows tolerance save",
    "report": "error rows costliest overflows warnings save",
    "report.rows[0]": "path own total peak",
}


def names():
    """Exports, the members of exported classes, and the models of the zoo's families."""
    for module in surface.MODULES:
        for name in importlib.import_module(module).__all__:
            yield f"{module}:{name}"
            value = surface.resolve(f"{module}:{name}")
            if inspect.isclass(value) and value.__module__.startswith("trtdsl") and value is not td.Network:
                yield from (f"{module}:{name}.{member}" for member in members(value))
    for space in ("linalg", "jit", "fx"):
        yield from (f"trtdsl:{space}.{name}" for name in getattr(td, space).__all__)
    yield "trtdsl.backend:trt"
    for family in zoo.models.FAMILIES:
        for name, value in vars(importlib.import_module(f"zoo.models.{family}")).items():
            own = inspect.isclass(value) and family in value.__module__.split(".") and not name.startswith("_")
            if own or name in zoo.names():
                yield from (f"{package}.{family}:{name}" for package in ("zoo", "zoo.models"))


def members(cls):
    """Those of its own, or of a private base."""
    if cls in (td.SymInt, td.Size, td.BuildOptions, td.device) or issubclass(cls, Exception):
        return []
    shared = set(dir(td.nn.Module)) - {"forward"} if issubclass(cls, td.nn.Module) and cls is not td.nn.Module else ()
    shared = dir(td.Tensor) if issubclass(cls, td.Tensor) and cls is not td.Tensor else shared
    operators = [name for name in vars(td.Tensor) if cls is td.Tensor and inspect.isfunction(vars(cls)[name])]
    found = [name for name in dir(cls) if not name.startswith("_") or (name in operators and name.endswith("__"))]
    return [name for name in found if name not in {*INTERNAL, *shared, "__getattr__", "__torch_function__"}]


def write_json(path, sections):
    """A line for each entry, which keeps the file short and its differences readable."""
    parts = [
        f"{json.dumps(section)}: {{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in entries.items()) + "\n}"
        for section, entries in sections.items()
    ]
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def record_surface(folder):
    objects = surface.results()
    sections = {
        "names": {name: surface.parameters(surface.resolve(name)) for name in names()},
        "members": {
            f"{owner}:{name}": surface.parameters(getattr(objects[owner], name))
            for owner, listed in MEMBERS.items()
            for name in listed.split()
        },
        "flags": {f"{command} {flag}": v for command, flags in surface.commands().items() for flag, v in flags.items()},
        "choices": {"zoo": zoo.names(), "rewrites": rewrites.NAMES},
    }
    write_json(folder / "surface.json", sections)


def record_engines(folder):
    with tempfile.TemporaryDirectory() as scratch:
        small = models.filled(models.Small())
        engine = td.build(small, models.SPEC, precision="fp16")
        engine.notes["labels"] = ["a", "ü"]
        engine.save(f"{scratch}/small.plan")
        td.build(models.around_a_node, models.SPEC).save(f"{scratch}/bundle.plan")
        for precision in ("fp32", "fp16") if td.has_gpu() and not backend.refit_refusal() else ():
            td.build(small, models.SPEC, precision=precision, refittable=True).save(f"{scratch}/{precision}.plan")
        shutil.make_archive(folder / backend.release().replace(" ", "-"), "xztar", scratch)


def record_calibration(folder):
    model = models.filled(models.Twice())
    td.calibrate(model, models.SPEC, batches=models.batches(), method="max").save(folder / "calibration.json")
    network = td.trace(model, models.SPEC, precision="int8", calibration=folder / "calibration.json")
    np.save(folder / "int8.npy", network.simulate(noise(2, 3, 16, 16)))


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for record in record_surface, record_engines, record_calibration:
        record(target)
