"""`kernels=True` as users meet it, and the choices behind it."""

import dataclasses
import json
import zipfile
from unittest import mock

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, python, relative_error
from trtdsl import kernels
from trtdsl.backend import trt
from trtdsl.checking import locating
from trtdsl.graph import View
from trtdsl.kernels import formulas, scheduling
from trtdsl.passes.rewrites import Judge, choose
from trtdsl.passes.splitting import split
from trtdsl.runtime import files, timing
from trtdsl.tuning import bench, sites
from trtdsl.tuning.kernels import selections
from trtdsl.tuning.sites import Timing
from trtdsl.tuning.surroundings import Surroundings

from . import emulator
from .cases import CASES
from .forcing import HOPPER, forced, local, steps

WIDE = td.Input("x", (8, 24, 56, 56))


def stack(count=6):
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3, padding=1) for _ in range(count))).eval()


def with_fusions(network, function):
    """What a function gives for a network's view, shapes and fusions."""
    found = []

    def look(view):
        shapes = kernels.settled(view)
        found.append(function(view, shapes, kernels.find(view, shapes)))

    network._with(extra=look)
    return found[0]


def chosen(times):
    """For each candidate, which of a stack's sites it takes, if they have these own and TensorRT's times."""
    network = td.trace(stack(len(times)), td.Input("x", (1, 16, 8, 8)), precision="fp16")
    timings = [Timing(("gemm",) if own else None, own or np.inf, theirs) for own, theirs in times]
    found = with_fusions(network, lambda view, _, fusions: selections(view, fusions, timings))
    return ["".join("k" if tiling else "." for tiling in selection) for selection in found]


def test_a_site_is_taken_if_it_pays_for_its_splits():
    assert chosen([(10, 40), (11, 10), (10, 40), (90, 40), (10, 20), (90, 40)]) == ["kkk.k.", "kkk..."]
    assert chosen([(50, 40), (39, 40), (50, 40)]) == []


def test_a_kernel_that_gave_other_numbers_is_never_taken():
    assert set(chosen([(10, 90), (None, 90), (10, 90)])) == {"k.k"}


def test_the_number_of_programs_is_bounded():
    assert all(
        each.count("k.") <= 24 for each in chosen([(10, 40 + n // 2) if n % 2 else (None, 9) for n in range(60)])
    )


@pytest.mark.parametrize(("together", "expected"), [(15, [0, 0, 1, 1]), (25, [1, 1, 0, 1])])
def test_an_expansion_competes_with_its_parts(together, expected):
    network = td.trace(CASES["inverted residual"].model(), WIDE, precision="fp16")
    timings = [Timing(("any",), own, 90) for own in (10, 10, together, 10)]
    (selection,) = with_fusions(network, lambda view, _, fusions: selections(view, fusions, timings))
    assert list(map(bool, selection)) == expected


@pytest.mark.parametrize("name", ["cross stage", "shuffled", "masked attention", "normalised picture", "shortcut"])
@pytest.mark.parametrize("batch", [2, td.Dim("batch", 1, 3, 4)], ids=["static", "dynamic"])
def test_each_site_makes_a_network_of_its_own(name, batch):
    network = td.trace(CASES[name].model(), td.Input("x", (batch, *CASES[name].shape[1:])), precision="fp16")
    small = with_fusions(
        network,
        lambda view, shapes, fusions: [sites.site_network(view, shapes, each, choose(True)) for each in fusions],
    )
    assert len(small) == len(CASES[name].kinds.split())
    for trace in small:
        assert all(spec.shape[0] == getattr(batch, "opt", 2) for spec in trace.outputs)
        assert td.Network(trace).build(cache=False, check=False).serialized.plans


def test_the_simulator_sees_a_site_as_its_kernel_does():
    """The same bytes go in, and the same rows come out."""
    network = td.trace(stack(2), td.Input("x", (2, 16, 5, 7)), precision="fp16")

    def both(view, shapes, fusions):
        fusion, trace = fusions[1], sites.site_network(view, shapes, fusions[1], choose(True))
        program = scheduling.program({fusion: fusion.tilings(2, HOPPER)[0]}, fusion.outputs, shapes, HOPPER)
        (x,) = timing.sample_inputs(trace.graph.inputs)
        (y,) = emulator.run(program, torch.from_numpy(x.reshape(2, 5, 7, 16)).permute(0, 3, 1, 2))
        return bench.simulated(trace)[0][0], y.movedim(1, -1).flatten(0, 2).float()

    assert relative_error(*with_fusions(network, both)) < 1e-3


def test_equal_sites_of_a_rewrite_have_one_recipe_and_networks_that_agree():
    model = torch.nn.Sequential(*(layer for _ in range(4) for layer in (torch.nn.Linear(8, 8), torch.nn.GELU()))).eval()
    seen = []

    class Looking(Judge):
        def __call__(self, site):
            return False

        def judge(self, site, view, nodes):
            around = Surroundings(view, nodes)
            seen.append((repr(around.recipe()), *(td.Network(around.network(choose(on))) for on in (False, True))))
            return False

    td.trace(model, td.Input("x", (td.Dim("batch", 1, 3, 4), 8)), precision="fp16", rewrites=Looking())
    assert len(seen) == 4 and seen[1][0] == seen[2][0] != seen[3][0]
    _, plain, rewritten = seen[1]
    x = noise(3, 8).astype(np.float16)
    assert any(rewritten.sites.values()) and relative_error(rewritten.simulate(x)[0], plain.simulate(x)[0]) < 2e-3


def test_a_split_changes_no_layout_and_leaves_no_empty_piece():
    network = td.trace(stack(), td.Input("x", (8, 16, 28, 28)), precision="fp16")
    mixed = forced(network, HOPPER, lambda fusion, found: found[0] if fusion.anchor.path in "124" else None)
    assert list(map(len, steps(mixed))) == [2, 1]
    first, between, last = mixed.build(cache=False, check=False).serialized.plans
    assert b"__myl_Tran" not in between and b"__myl_Cast" in first and b"__myl_Cast" in last


@pytest.mark.parametrize("batch", [1, 2])
def test_a_matrix_product_after_a_kernel_gets_a_plain_tensor(batch, runner):
    """As DETR's encoder follows its backbone. RTX would read a channels-last tensor in place, and wrongly."""
    conv, linear, x = stack(1), torch.nn.Linear(16, 16).eval(), noise(batch, 16, 8, 8)

    def model(x):
        return linear(conv(x).flatten(2).transpose(1, 2))

    network = td.trace(model, td.Input("x", x.shape), precision="fp16")
    hardware = local() if runner.on_gpu else HOPPER
    mixed = forced(network, hardware, lambda fusion, found: found[0] if fusion.anchor.kind == "CONVOLUTION" else None)
    (call,) = mixed._trace.graph.node_calls
    assert call.kernel.channels_last == [0]
    assert relative_error(runner(mixed, check=False)(x), model(torch.from_numpy(x))) < 2e-3


def test_a_result_can_be_joined_to_an_input_with_a_dynamic_batch():
    layer = td.nn.Linear(64, 64).init_random()
    network = td.trace(
        lambda x: td.cat([layer(x), x], 1), td.Input("x", (td.Dim("n", 1, 2, 9), 49, 64)), precision="bf16"
    )
    assert forced(network, HOPPER).build(cache=False, check=False).serialized.programs


def test_an_input_keeps_its_format_whatever_its_name():
    network = td.trace(stack(1), td.Input("x/channels_last", (1, 16, 8, 8), "float16"), precision="fp16")
    graph = forced(network, HOPPER)._trace.graph
    first = split(View(graph))[0].network(graph)
    assert first.get_input(0).allowed_formats == graph.raw.get_input(0).allowed_formats
    assert first.get_output(0).allowed_formats == 1 << int(trt.TensorFormat.HWC8)


def test_a_bundle_holds_its_kernels_and_their_weights(tmp_path):
    network = td.trace(stack(2), td.Input("x", (1, 16, 8, 8)), precision="fp16")
    engine = forced(network, HOPPER).build(cache=False, check=False).save(tmp_path / "a.plan")
    assert files.read(tmp_path / "a.plan").kernels == engine.serialized.kernels
    assert json.loads(zipfile.ZipFile(tmp_path / "a.plan").read("engine.json"))["version"] == 2
    assert "sm90" in repr(engine) and "kernels: 2 " in repr(engine) and "custom nodes" not in repr(engine)
    network.build(cache=False, check=False).save(tmp_path / "b.plan")
    assert json.loads((tmp_path / "b.plan.json").read_text())["version"] == 1
    with pytest.raises(td.UnsupportedError, match="leave kernels=True out"):
        td.export_triton(engine, tmp_path / "repository", "model")


@pytest.mark.parametrize("option", [{"refittable": True}, {"targets": "sm89"}])
def test_what_kernels_rule_out(option):
    with pytest.raises(td.ArgumentError, match=f"can't be combined with {next(iter(option))}"):
        td.build(stack(1), td.Input("x", (1, 16, 8, 8)), precision="fp16", kernels=True, **option)


def test_fp32_modules_and_raw_layers_keep_their_layers():
    network = td.trace(stack(3), td.Input("x", (1, 16, 8, 8)), precision="fp16", module_precision={"1": "fp32"})
    assert list(map(len, steps(forced(network, HOPPER)))) == [1, 1]
    assert steps(forced(td.trace(stack(3), td.Input("x", (1, 16, 8, 8))), HOPPER)) == []


@pytest.mark.gpu
def test_a_tuned_engine_is_checked_remembered_and_runs_without_torch(tmp_path):
    model, x = CASES["inverted residual"].model(), noise(*WIDE.shape)
    engine = td.build(model, WIDE, precision="fp16", kernels=True).save(tmp_path / "a.plan")
    assert engine.serialized.programs and "agrees with the simulator" in engine.verdict
    assert relative_error(engine(x), model(torch.from_numpy(x))) < 2e-3
    assert np.array_equal(engine.to(max_graphs=0)(x), engine(x))
    assert any("trtdsl's" in row.layer for row in engine.profile().layers)
    with mock.patch.object(bench.Bench, "__init__", side_effect=AssertionError("it timed them again")):
        assert td.build(model, WIDE, precision="fp16", kernels=True).from_cache
    np.savez(tmp_path / "io.npz", x=x, y=engine(x))
    script = (
        "import sys; sys.modules['torch'] = sys.modules['triton'] = None; import numpy as np, trtdsl as td; "
        "io = np.load('io.npz'); assert np.array_equal(td.load('a.plan')(io['x']), io['y'])"
    )
    done = python("-c", script, cwd=tmp_path, TRTDSL_CACHE_DIR=str(tmp_path), TRTDSL_MEMORY="driver")
    assert done.returncode == 0, done.stderr
    (program,) = engine.serialized.kernels
    elsewhere = dataclasses.replace(engine.serialized, kernels=[dataclasses.replace(program, capability=75)])
    with pytest.raises(td.DeviceError, match="chosen for sm75"):
        td.Engine(elsewhere)(x)


@pytest.mark.gpu
def test_a_dynamic_batch_is_tuned_at_opt_and_right_at_every_size():
    model = CASES["cross stage"].model()
    engine = td.build(model, td.Input("x", (td.Dim("batch", 1, 2, 5), 16, 40, 40)), precision="fp16", kernels=True)
    assert engine.serialized.programs
    for x in (noise(batch, 16, 40, 40) for batch in range(1, 6)):
        assert relative_error(engine(x), model(torch.from_numpy(x))) < 2e-3


@pytest.mark.gpu
def test_other_dynamic_sizes_give_the_plain_engine_and_say_so():
    with pytest.warns(UserWarning, match="without kernels, since its size 'height' is dynamic"):
        engine = td.build(
            stack(1), td.Input("x", (1, 16, td.Dim("height", 4, 8, 9), 8)), precision="fp16", kernels=True
        )
    assert not engine.serialized.is_bundle


@pytest.mark.gpu
def test_fp32_gives_the_plain_engine_and_says_so():
    with pytest.warns(UserWarning, match="they are for fp16 and bf16, and it is in fp32"):
        assert not td.build(stack(1), td.Input("x", (1, 16, 8, 8)), kernels=True).serialized.is_bundle


def detector(x, layers=CASES["cross stage"].model()):  # noqa: B008
    """It finds nothing, so its results say nothing of its convolutions."""
    y = layers(x).flatten(2).float()
    return td.nms(y[:, :4].mT, y[:, 4] - 100, score_threshold=0.5)


def test_what_nms_reads_is_found_alike_with_and_without_kernels():
    network = td.trace(detector, td.Input("x", (2, 16, 40, 40)), precision="fp16")
    found = [locating.before_choices(View(each._trace.graph)) for each in (network, forced(network, HOPPER))]
    assert len(found[0]) == 2 and [tuple(raw.shape) for raw in found[0]] == [tuple(raw.shape) for raw in found[1]]


@pytest.mark.gpu
def test_a_wrong_kernel_before_an_nms_that_finds_nothing_is_caught():
    network = td.trace(detector, td.Input("x", (2, 16, 40, 40)), precision="fp16")
    assert network.build(kernels=True).serialized.programs
    with (
        mock.patch.dict(formulas._BINARY, SUM="{} - {}"),
        mock.patch.object(bench.Bench, "agree", return_value=True),
        pytest.warns(td.CheckWarning, match="with kernels was wrong"),
    ):
        assert not network.build(kernels=True, cache=False).serialized.programs


@pytest.mark.gpu
def test_an_onnx_file_gets_kernels_too(tmp_path):
    model, x = CASES["cross stage"].model(), noise(2, 16, 40, 40)
    expected = model(torch.from_numpy(x))
    torch.onnx.export(model.half(), (torch.from_numpy(x).half(),), tmp_path / "a.onnx", dynamo=False)
    engine = td.from_onnx(tmp_path / "a.onnx").build(kernels=True)
    assert engine.serialized.programs and relative_error(engine(x.astype(np.float16)), expected) < 3e-3


@pytest.mark.gpu
def test_a_wrong_kernel_is_caught_at_its_site_or_else_by_the_check():
    model, x = torch.nn.Sequential(torch.nn.Conv2d(24, 24, 3, groups=24), torch.nn.Tanh()).eval(), noise(*WIDE.shape)
    network = td.trace(model, WIDE, precision="fp16")
    with mock.patch.dict(formulas._ACTIVATIONS, TANH="{x}"):
        assert not network.build(kernels=True, cache=False).serialized.programs
        with (
            mock.patch.object(bench.Bench, "agree", return_value=True),
            mock.patch.object(bench, "MARGIN", 100),
            mock.patch("trtdsl.tuning.kernels._SPLITS", [-1000]),
            pytest.warns(td.CheckWarning, match="with kernels was wrong"),
        ):
            engine = network.build(kernels=True, cache=False)
    assert not engine.serialized.programs and relative_error(engine(x), model(torch.from_numpy(x))) < 2e-3
