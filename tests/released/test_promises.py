"""Programs written against a release keep working, and the files that it stored keep opening."""

import dataclasses
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trtdsl as td
import zoo
from tests.released import models, surface
from tests.support import noise, relative_error
from trtdsl import backend
from trtdsl.cli import main
from trtdsl.graph import View
from trtdsl.runtime import files, refit
from trtdsl.simulator import Simulator

HERE = Path(__file__).parent
releases = pytest.mark.parametrize("release", [path.parent.name for path in sorted(HERE.glob("*/surface.json"))])
ARCHIVES = sorted(HERE.glob("*/*.tar.xz"))
X = noise(2, 3, 16, 16)
# Defaults that only bound a cache, so that another changes what a call costs, and not what it means.
RAISED_BOUNDS = {("trtdsl:load", "keyword:max_graphs=8"): "keyword:max_graphs=None"}


@functools.cache
def promised(release):
    return json.loads((HERE / release / "surface.json").read_text())


def breaks(old, new):
    """Whether some call that fitted the old parameters means something else now, or nothing."""
    if old is None:
        return False

    def positional(parameters):
        return [p for p in parameters if not p.startswith(("keyword:", "*"))]

    def kept(was, now):
        was, now = (p.removeprefix("keyword:") for p in (was, now))
        if was.startswith("position:"):
            return was.partition("=")[2] in ("", now.partition("=")[2])
        return was in (now, now.partition("=")[0])

    stars = [{len(p) - len(p.lstrip("*")) for p in parameters} - {0} for parameters in (old, new)]
    before, after = positional(old), positional(new)
    keywords, added = [p for p in old if p.startswith("keyword:")], after[len(before) :]
    required = [p for p in [*added, *(p for p in new if p.startswith("keyword:"))] if "=" not in p]
    return not (
        stars[0] <= stars[1]
        and len(after) >= len(before)
        and not (1 in stars[0] and added)
        and all(map(kept, before, after))
        and all(any(kept(was, now) for now in new) for was in keywords)
        and set(required) <= set(keywords)
    )


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a b=1 keyword:c=2", False),
        ("a=0 b=1 c=2 keyword:d=3", False),
        ("x b=1 keyword:c=2", True),
        ("a b=2 keyword:c=2", True),
        ("a d=0 b=1 keyword:c=2", True),
        ("a b=1", True),
        ("a b=1 keyword:c=2 keyword:d", True),
        ("a keyword:b=1 keyword:c=2", True),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert breaks(["a", "b=1", "keyword:c=2"], new.split()) == broken


@releases
def test_names_and_signatures(release):
    faults = {}
    for name, old in promised(release)["names"].items():
        new = surface.parameters(surface.resolve(name))
        old = old and [RAISED_BOUNDS.get((name, p), p) for p in old]
        if old and name.startswith("trtdsl:Tensor."):  # `self` and an operator's operands are never passed by name
            count = len(old) if name.endswith("__") else 1
            old = [f"position:{p}" if i < count and p.isidentifier() else p for i, p in enumerate(old)]
        if breaks(old, new or []):
            faults[name] = old, new
    assert faults == {}


@releases
def test_members_of_results(release):
    objects, members = surface.results(), promised(release)["members"]
    found = {key: surface.parameters(getattr(objects[key.split(":")[0]], key.split(":")[1])) for key in members}
    assert {key: found[key] for key, old in members.items() if breaks(old, found[key] or [])} == {}


@releases
def test_flags(release):
    found = {f"{command} {flag}": v for command, flags in surface.commands().items() for flag, v in flags.items()}
    for flag, old in promised(release)["flags"].items():
        assert (found[flag]["default"], found[flag]["nargs"]) == (old["default"], old["nargs"]), flag
        assert found[flag]["choices"] is None or set(old["choices"]) <= set(found[flag]["choices"]), flag


@releases
def test_the_names_of_models_and_rewrites(release):
    choices = promised(release)["choices"]
    assert set(choices["zoo"]) <= set(zoo.names())
    network = td.trace(models.filled(models.Small()), models.SPEC, precision="fp16", rewrites=choices["rewrites"])
    assert network.simulate(X)["logits"].shape == (2, 5)


@releases
def test_a_calibration_has_the_same_keys_and_meaning(release):
    model, path = models.filled(models.Twice()), HERE / release / "calibration.json"
    stored = td.Calibration.load(path)
    assert (stored.method, stored.batches) == ("max", 2)
    assert td.calibrate(model, models.SPEC, batches=models.batches(), method="max").ranges == pytest.approx(
        stored.ranges, rel=1e-4
    )
    network = td.trace(model, models.SPEC, precision="int8", calibration=path)
    assert relative_error(network.simulate(X), np.load(HERE / release / "int8.npy")) < 1e-3
    # Each range has to go to the activation that it was measured on.
    quantized = network._trace.quantized
    simulator = Simulator(View(network._trace.graph), [value.like for value in quantized.values()])
    peaks = np.max([[y.abs().max().item() for y in simulator.run({"image": x})] for x in models.batches()], axis=0)
    expected = {key: largest for key, largest in stored.ranges.items() if not key.startswith("unused/")}
    assert dict(zip(quantized, peaks)) == pytest.approx(expected, rel=0.03)


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def engines(request, tmp_path):
    """A folder of stored engines, named after the TensorRT that built them."""
    folder = tmp_path / request.param.name.removesuffix(".tar.xz")
    shutil.unpack_archive(request.param, folder, filter="data")
    return folder


def loadable(engines):
    if engines.name != backend.release().replace(" ", "-"):
        pytest.skip("a plan loads only in the TensorRT release that built it")
    return engines


def test_stored_metadata_is_read_whole_with_any_tensorrt(engines, capsys):
    assert main(["inspect", str(engines / "small.plan")]) == main(["inspect", str(engines / "bundle.plan")]) == 0
    lines = {line.strip() for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        "in  image: float32 (batch, 3, 16, 16), batch in 1..4",
        "out logits: float32 (batch, 5)",
        "out extremes.1: bool (batch, 5)",
        "profile 0: batch = 1:2:4",
        "profile 1: batch = 2:2:2",
        "rewrites: gelu_by_tanh, merge_shortcut, pool_in_depth, space_to_depth",
        'note labels: ["a", "ü"]',
        "custom nodes: Shift",
        "split into 2 plans, so only td.load runs it",
    }


def test_stored_engines_pass_their_checksums_until_a_byte_changes(engines):
    for path in engines.glob("*.plan"):
        content, stored = path.read_bytes(), files.read(path)
        assert stored.inputs and stored.plans and all(plan in content for plan in stored.plans)
        place = content.index(stored.plans[0]) + len(stored.plans[0]) // 2
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(td.EngineError, match="bytes have changed|damaged"):
            files.read(path)


def test_stored_engines_load_and_save_without_loss(engines, tmp_path):
    for name in "small.plan", "bundle.plan":
        td.load(loadable(engines) / name).save(tmp_path / name)
    old, new = (json.loads((folder / "small.plan.json").read_text()) for folder in (engines, tmp_path))
    assert {key: new[key] for key in old} == old
    for folder in engines, tmp_path:
        shutil.unpack_archive(folder / "bundle.plan", folder / "bundle", "zip")
    for path in (engines / "bundle").iterdir():
        read = json.loads if path.suffix == ".json" else bytes
        assert read((tmp_path / "bundle" / path.name).read_bytes()) == read(path.read_bytes())


@pytest.mark.gpu
def test_stored_engines_run(engines):
    small, bundle = (td.load(loadable(engines) / name)(X) for name in ("small.plan", "bundle.plan"))
    expected = td.trace(models.filled(models.Small()), models.SPEC).simulate(X)
    assert relative_error(small["logits"], expected["logits"]) < 5e-3
    assert relative_error(small["extremes"][0], expected["extremes"][0]) < 5e-3
    assert relative_error(bundle, (np.sin(X) + 2) * np.sin(X)) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_stored_engine_can_be_refitted(engines, precision):
    if not (path := loadable(engines) / f"{precision}.plan").exists():
        pytest.skip("this TensorRT couldn't build a refittable engine where the files were stored")
    engine, model = td.load(path), models.filled(models.Small(), seed=1)
    expected = td.trace(model, models.SPEC).simulate(X)["logits"]
    assert relative_error(engine(X)["logits"], expected) > 0.1
    engine.refit(td.trace(model, models.SPEC, precision=precision))
    assert relative_error(engine(X)["logits"], expected) < 5e-3
    model.head[0] = td.nn.Identity()
    with pytest.raises(td.ArgumentError, match="that the engine was built with"):
        engine.refit(td.trace(model, models.SPEC, precision=precision))
    assert relative_error(engine(X)["logits"], expected) < 5e-3


def test_a_refit_leaves_out_the_rewrite_that_a_stored_engine_predates(engines):
    stored = dataclasses.replace(files.read(engines / "small.plan"), structure="0" * 32, rewrites=[])
    stem, image = td.nn.Conv2d(3, 8, 3).init_random(), td.Input("x", (2, 3, 160, 160))
    network = td.trace(stem, image, precision="fp16", rewrites=["even_channels"])
    assert refit.predates_rewrites(stored, network._trace)
    assert not refit.predates_rewrites(stored, network.retrace(rewrites=stored.rewrites)._trace)
    assert not refit.predates_rewrites(dataclasses.replace(stored, structure=refit.MARK), network._trace)
    deep = td.nn.Sequential(td.nn.Conv2d(128, 256, 3, padding=1), td.nn.Conv2d(256, 256, 3, padding=1)).init_random()
    network = td.trace(deep, td.Input("x", (1, 128, 7, 7)), precision="fp16", rewrites=["split_kernel", "split_rows"])
    assert refit.predates_rewrites(dataclasses.replace(stored, rewrites=["split_kernel"]), network._trace)
    assert not refit.predates_rewrites(stored, network._trace)  # it knew split_kernel, and was built without
    deep[0].weight = td.nn.Parameter(deep[0].weight * 2)
    with pytest.raises(td.ArgumentError, match="changed since td.trace"):
        td.Engine(dataclasses.replace(stored, rewrites=["split_kernel"])).refit(network)
