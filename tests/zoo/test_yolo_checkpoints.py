"""YOLOs that are built from what their checkpoints describe, against the models that wrote them."""

import copy
import functools
import os
import re
import sys
import types
from collections import Counter

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch.nn.utils import prune

import trtdsl as td
import zoo
from tests.support import live, python, relative_error, worst_error
from tests.zoo.yolos import make_lively, pictures, reference, run_predictor, small, ultralytics, untrained
from trtdsl import nn
from zoo.models.spec import Preprocessing
from zoo.models.yolo import YOLO, DescribedYOLO, rebuilding

X = pictures(2, 64, 128)
STATIC = td.Input("image", X.shape)
DYNAMIC = td.Input("image", (td.Dim("batch", 1, 2, 4), 3, td.Dim("height", 64, 64, 192), td.Dim("width", 64, 128, 192)))
GPU_LIMIT = 8e-3  # TF32 operands in torch give these models up to 2e-3 if rounded, and 5e-2 if truncated
TASKS = {"Detect": "detect", "Segment": "segment", "Pose": "pose", "OBB": "obb", "Classify": "classify"}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(rebuilding, "_registered", {})


@pytest.fixture
def saved(tmp_path):
    """Writes a model as training does, and returns the path."""

    def save(model, **entries):
        torch.save({"epoch": -1, "model": model, "ema": None, "optimizer": None} | entries, tmp_path / "best.pt")
        return tmp_path / "best.pt"

    return save


def shallow(name):
    """A lively model with one unit in each stage, which saves time and leaves every kind of block in."""
    config = ultralytics("nn.tasks").yaml_model_load(f"{name}.yaml")
    for layer in config["backbone"] + config["head"]:
        layer[1] = 1
        if layer[2] == "RepNCSPELAN4":
            layer[3][3:] = [1]
    narrow = {"width_multiple": 0.25} if name.startswith(("yolov3", "yolov9c")) else {}  # they have no small scale
    return make_lively(untrained(config, **narrow), X)


def first_output(model, x=X):
    output = model(torch.tensor(x))
    output = output if isinstance(output, torch.Tensor) else output[0]
    return tuple(each.numpy() for each in (output if isinstance(output, tuple) else [output]))


def compare(actual, expected, limit=1e-4, axis=1, classes=3):
    """The largest error among boxes, scores, extras and prototypes, which differ too much in size to be pooled."""

    def parts(outputs):
        table, *rest = outputs
        pieces = [table] if table.ndim == 2 else np.split(table, [4, 4 + classes], axis)
        return [piece for piece in (*pieces, *rest) if piece.size]

    pairs = list(zip(parts(actual if isinstance(actual, tuple) else (actual,)), parts(expected), strict=True))
    assert min(relative_error(want[0], want[1]) for _, want in pairs) > 0.02
    error = worst_error(*zip(*pairs))
    assert error < limit
    return error


def compare_rows(actual, expected, limit=1e-4):
    """For a one-to-one head. Rounding may swap rows of nearly equal scores, or move the last ones out."""
    actual = actual if isinstance(actual, tuple) else (actual,)
    assert actual[0].shape == expected[0].shape
    assert relative_error(actual[0][..., 4], expected[0][..., 4]) < limit
    wanted = expected[0][:, : expected[0].shape[1] * 3 // 4]
    gaps = np.abs((wanted[:, :, None] - actual[0][:, None]) / wanted.std((0, 1)).clip(1e-3)).sum(3)
    nearest = np.take_along_axis(actual[0], gaps.argmin(2)[..., None], 1)
    assert (nearest[..., 5] == wanted[..., 5]).all()
    return compare((nearest, *actual[1:]), (wanted, *expected[1:]), limit, axis=2, classes=2)


def simulated(model, x=X):
    return td.trace(model, td.Input("image", x.shape)).simulate(x)


def assert_equal(model, source=None, name="yolo", x=X):
    """Loads a model, or the file that it was saved to, and holds it to the model's own result."""
    ours = zoo.load(name, source or model, nms=False)
    (compare_rows if ours.end_to_end else compare)(simulated(ours, x), first_output(model, x))
    return ours


@pytest.mark.parametrize(
    "name", ["yolov5n", "yolov8n-seg", "yolov9t", "yolov10n", "yolo11n-pose", "yolo12n-cls", "yolo26n-obb"]
)
def test_each_version_and_task_builds_with_dynamic_sizes(name, runner, record_property, saved):
    model = shallow(name)
    if name in ("yolov10n", "yolo26n-obb"):
        model.end2end = True
    ours = zoo.load("yolo", saved(model), nms=False)
    assert list(ours.state_dict()) == list(model.state_dict())
    run, check = runner(td.trace(ours, DYNAMIC)), compare_rows if ours.end_to_end else compare
    limit = GPU_LIMIT if runner.on_gpu else 1e-4
    record_property("error", max(check(run(x), first_output(model, x), limit) for x in (X, pictures(3, 160, 96))))


OTHERS = """yolov3-tiny yolov6n yolov8n-pose yolov8n-obb yolov8n-cls yolov8n-ghost-p2 yolov8n-p6 yolov9c-seg yolo11n-seg
yolo11n-obb yolo11n-cls yolo12n yolo12n-seg yolo12n-pose yolo12n-obb yolo26n yolo26n-seg yolo26n-pose yolo26n-cls"""


@pytest.mark.parametrize("name", OTHERS.split())
def test_the_other_versions_and_tasks(name, record_property):
    model = shallow(name)
    ours = zoo.load("yolo", model, nms=False)
    record_property("error", compare(simulated(ours), first_output(model)))
    assert ours.task == TASKS[type(model.model[-1]).__name__.removesuffix("26")]
    assert ours.stride == model.stride.max()
    assert ours.keypoint_shape == ((17, 3) if ours.task == "pose" else None)


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])
def test_a_stock_file_gives_the_stock_class_and_the_same_layers(name, saved):
    model = reference(name)
    model.names = {0: "ant", 1: "bee", 2: "cat"}
    checkpoint = td.read_checkpoint(saved(model, train_args={"imgsz": 300}))
    stock, found = zoo.factory.restore(name, checkpoint)
    described = zoo.load("yolo", checkpoint)
    assert (type(stock), type(described), found) == (YOLO, DescribedYOLO, {"num_classes": 3, "scale": "n"})
    for each in stock, described:
        facts = each.task, each.num_classes, each.names, each.size, each.stride, each.channels
        assert facts == ("detect", 3, ["ant", "bee", "cat"], (320, 320), 32, 3)
        assert (each.keypoint_shape, each.end_to_end, each.nms) == (None, False, True)
    stock.nms = described.nms = False
    networks = [td.trace(each, STATIC, precision="fp16") for each in (stock, described)]
    assert Counter(node.kind for node in live(networks[0])) == Counter(node.kind for node in live(networks[1]))
    compare(simulated(described), first_output(model))


EDITS = {
    "activation": lambda model: setattr(model.model[4].cv1, "act", torch.nn.ReLU()),
    "eps": lambda model: setattr(model.model[1].bn, "eps", 0.1),
    "shortcut": lambda model: setattr(model.model[2].m[0], "add", False),
    "padding": lambda model: setattr(model.model[0].conv, "padding_mode", "reflect"),
    "pool": lambda model: setattr(model.model[9], "m", torch.nn.MaxPool2d(3, 1, 1)),
    "resize": lambda model: setattr(model.model[10], "mode", "bilinear"),
    "wiring": lambda model: setattr(model.model[11], "f", [6, -1]),
    "stride": lambda model: model.model[-1].stride.mul_(2),
    "corners": lambda model: setattr(model.model[-1], "xyxy", True),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_keeps_the_keys_is_never_taken_for_stock(edit):
    model = reference("yolov8n")
    EDITS[edit](model)
    assert type(zoo.load("yolov8n", model)) is DescribedYOLO


def test_a_stock_name_builds_all_of_those_edits(saved):
    model = reference("yolov8n")
    for edit in EDITS.values():
        edit(model)
    model.model[-1].shape = None  # or it would keep its anchors
    assert_equal(model, saved(model), "yolo11n")


@functools.cache
def with_rare_blocks():
    """Stock blocks that the configs above lack."""
    kinds = "C1", "C2", "C3x", "C3TR", "BottleneckCSP", "RepC3", "C2fPSA", "SPP"
    model = small(
        *([-1, 1, kind, [32]] for kind in kinds),
        [-1, 1, "Focus", [32, 3]],
        [-1, 1, "ConvTranspose", [32, 2, 2]],
        [-1, 1, "GhostBottleneck", [32, 3, 2]],
        [-1, 1, "DWConvTranspose2d", [32, 2, 2]],
        [-1, 1, "HGBlock", [16, 32, 3, True, True]],
        [-1, 1, "CBLinear", [[16, 32]]],
        [-2, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-2, -1], 1, "CBFuse", [[1]]],
        [-1, 1, "ResNetLayer", [32, 8, 2, False, 1]],
        [-1, 1, "C2fCIB", [32, True, True]],
        [-1, 1, "A2C2f", [32, True, 2, True, 2.0, 1.0]],
        [-1, 1, "nn.Identity", []],
        [-1, 1, "CBLinear", [[16, 32]]],
        [-1, 1, "Index", [32, 1]],
        activation="torch.nn.LeakyReLU(0.2)",
    )
    conv, block = ultralytics("nn.modules.conv"), ultralytics("nn.modules.block")
    grow = torch.nn.Upsample(scale_factor=4)
    parts = conv.CBAM(32), conv.Conv2(32, 32), conv.RepConv(32, 32, bn=True), block.C3f(32, 32), grow
    replace(model, len(model.model) - 5, torch.nn.Sequential(*parts, block.HGStem(32, 16, 32)))
    return make_lively(model, X)


def replace(model, index, layer):
    layer.f, layer.i = model.model[index].f, index
    model.model[index] = layer


@pytest.mark.parametrize("fused", [False, True])
def test_a_custom_config_of_stock_blocks(fused, saved):
    model = copy.deepcopy(with_rare_blocks())
    assert_equal(model, saved(model.fuse(verbose=False) if fused else model))


def test_branches_that_are_trained_to_merge_become_one_convolution():
    model = small([-1, 1, "RepC3", [32]], [-1, 1, "C2fCIB", [32, True, True]])
    networks = [td.trace(zoo.load("yolo", each, nms=False), STATIC) for each in (model, copy.deepcopy(model).fuse())]
    assert len(live(networks[0], "CONVOLUTION")) == len(live(networks[1], "CONVOLUTION")) > 20


def test_one_channel_in_half_precision_under_ema(saved):
    model = small(channels=1).half()
    path = saved(None, ema=model, train_args={"imgsz": [60, 128]})
    ours = assert_equal(model.float(), path, "yolov8n", pictures(2, 64, 128, 1))
    assert (ours.channels, ours.size, ours.stride) == (1, (64, 128), 16)


def test_pruning_masks_are_applied(saved):
    model = small()
    prune.l1_unstructured(model.model[1].conv, "weight", 0.5)
    assert_equal(model, saved(model))


HEADS = {
    "Detect": (), "Segment": (8, 16), "Pose": ([5, 2],), "OBB": (1,),
    "Segment26": (8, 16), "Pose26": ([4, 3],), "OBB26": (1,),
}  # fmt: skip


def small_with(head):
    return small(head=head, arguments=HEADS[head], end2end=True, reg_max=1 if head.endswith("26") else 16)


def extras_of(found, task):
    extras = {"segment": "coefficients", "pose": "keypoints"}
    return found[extras[task]].reshape(2, 20, -1) if task in extras else found["boxes"][..., 4:]


@pytest.mark.parametrize("head", ["Detect", "Segment26", "Pose26", "OBB26"])
def test_detections_of_a_one_to_one_head(head, saved):
    model = small_with(head)
    model.end2end = True
    path = saved(model.fuse(verbose=False))
    rows, *prototypes = first_output(model)
    assert assert_equal(model, path).end_to_end
    threshold = float(rows[:, 9:11, 4].mean(1).min())
    ours = zoo.load("yolo", path, max_detections=20, score_threshold=threshold)
    found = simulated(ours)
    assert found["count"].tolist() == (rows[:, :20, 4] > threshold).sum(1).tolist()
    columns = found["boxes"][..., :4], found["scores"][..., None], found["classes"][..., None]
    table = np.concatenate([*columns, extras_of(found, ours.task)], 2)
    np.testing.assert_allclose(table[:, :10], rows[:, :10], atol=2e-3)
    assert [relative_error(found["prototypes"], each) < 1e-4 for each in prototypes] == [True] * ("prototypes" in found)


@pytest.mark.parametrize("head", ["Detect", "Segment", "Pose", "OBB"])
def test_detections_are_those_of_ultralytics_nms(head):
    model = small_with(head)
    ours = zoo.load("yolo", model, max_detections=20, score_threshold=0.6, iou_threshold=0.5)
    found, table = simulated(ours), torch.tensor(first_output(model)[0])
    options = {"nc": 3, "max_det": 20, "rotated": head == "OBB", "max_time_img": 60}
    for index, rows in enumerate(ultralytics("utils.nms").non_max_suppression(table, 0.6, 0.5, **options)):
        columns = found["boxes"][..., :4], found["scores"][..., None], found["classes"][..., None]
        mine = np.concatenate([*columns, extras_of(found, ours.task)], 2)[index, : found["count"][index]]
        assert len(rows) > 2
        np.testing.assert_allclose(mine, rows, atol=2e-3)
    assert ("prototypes" in found) == (head == "Segment")


@pytest.mark.parametrize("head", ["Detect", "Pose"])
def test_runner_up_classes_are_those_of_ultralytics_validation(head, runner):
    model = small(head=head, arguments=[[4, 3]] * (head == "Pose"))
    loaded = zoo.load("yolo", model, multi_label=True, score_threshold=0.6)

    def with_table(x):
        """Both sides select from the engine's own candidates, so that TF32 can't settle a near tie apart."""
        *stem, last, detect = loaded.model
        fine = nn.Sequential(*stem)(x)
        candidates = detect([fine, last(fine)], False)
        return candidates.suppressed(loaded.selection) | {"table": candidates.table()}

    found = dict(runner(td.trace(with_table, STATIC))(X))
    table, suppress = torch.tensor(found.pop("table")), ultralytics("utils.nms").non_max_suppression
    compare(table.numpy(), first_output(model), GPU_LIMIT if runner.on_gpu else 1e-4)
    for row, expected in enumerate(suppress(table.clone(), 0.6, 0.7, multi_label=True, nc=3)):
        assert len(expected) > len(suppress(table.clone(), 0.6, 0.7, nc=3)[row])
        parts = [found[key][row, : found["count"][row]] for key in found if key != "count"]
        ours = np.hstack([part.reshape(len(part), -1) for part in parts])
        near = np.abs(ours[:, None] - expected.numpy()).max(2) < 1e-2
        assert near.any(0).all() and near.any(1).all()


def test_a_stock_name_takes_a_subclassed_model_with_a_warning():
    model = reference("yolov8n")
    model.__class__ = type("WithMyLoss", (type(model),), {})
    with pytest.warns(UserWarning, match="WithMyLoss are built without any forward"):
        assert isinstance(assert_equal(model, name="yolov8n"), YOLO)


def test_which_branch_runs():
    def chosen(model, **options):
        return zoo.load("yolo", model, **options).end_to_end

    model = small_with("Detect")
    assert [chosen(model), chosen(model, nms=False), chosen(model, end_to_end=True)] == [False, False, True]
    with pytest.raises(td.ArgumentError, match="has no one-to-one head"):
        chosen(copy.deepcopy(model).fuse(verbose=False), end_to_end=True)
    vars(model.model[-1])["end2end"] = True  # as earlier releases record it, which this one passes over
    assert chosen(model, nms=False) == model.end2end
    model.end2end = True
    assert [chosen(model), chosen(model, nms=False), chosen(model, nms=False, end_to_end=False)] == [False, True, False]
    model.model[-1].max_det, model.model[-1].agnostic_nms = 40, True
    raw = copy.copy(zoo.load("yolo", model, end_to_end=True))
    raw.nms = False
    compare_rows(simulated(raw), first_output(model))
    # This is how release 8.3 removes a branch.
    model.model[-1].cv2 = model.model[-1].cv3 = torch.nn.ModuleList([torch.nn.Identity()] * 2)
    assert chosen(model)
    with pytest.raises(td.ArgumentError, match="lost its one-to-many head"):
        chosen(model, end_to_end=False)


def test_ultralytics_predictor_takes_the_same_branch_by_default(saved):
    model = small_with("Detect")
    model.end2end = True
    path = saved(model, train_args={})
    theirs = ultralytics("models").YOLO(path)
    assert_equal(model, theirs)
    run_predictor(theirs, torch.tensor(X))
    assert theirs.predictor.model.end2end == zoo.load("yolo", path).end_to_end


def test_a_file_from_an_early_release(saved, monkeypatch):
    model = small([-1, 1, "C2f", [32, True]], [-1, 1, "SPPF", [32, 5]], [-1, 1, "nn.Upsample", [None, 2]])
    model.names, model.args = ["ant", "bee", "cat"], types.SimpleNamespace(imgsz=96)
    old = copy.deepcopy(model)
    del old.model[4].n, old.model[4].add, old.model[5].recompute_scale_factor
    old.model[-1].detect = type(old.model[-1]).forward
    for cls in {type(module) for module in old.model.modules() if type(module).__module__.startswith("ultralytics")}:
        monkeypatch.setattr(cls, "__module__", "ultralytics.nn.modules")
    ours = assert_equal(model, saved(old))
    assert (ours.names, ours.size) == (["ant", "bee", "cat"], (96, 96))


def test_area_attention_with_its_values_apart():
    model = small([-1, 1, "A2C2f", [128, True, 4]])
    apart = copy.deepcopy(model)
    for attention in [module for module in apart.modules() if type(module).__name__ == "AAttn"]:
        q, k, v = torch.arange(192).view(2, 3, 32).transpose(0, 1).flatten(1)
        for name, rows in ("qk", torch.cat([q, k])), ("v", v):
            part = type(attention.qkv)(64, len(rows), act=False)
            part.load_state_dict({key: x[rows] if x.ndim else x for key, x in attention.qkv.state_dict().items()})
            part.bn.eps = attention.qkv.bn.eps
            setattr(attention, name, part)
        del attention.qkv, attention.all_head_dim
    assert_equal(model, apart)


def test_a_classifiers_preprocessing(saved):
    model = small(head="Classify")
    ours = zoo.load("yolo", saved(model, train_args={"imgsz": 64}))
    assert (ours.task, ours.gives_probabilities, ours.nms) == ("classify", True, False)
    assert ours.preprocessing == Preprocessing(64, 64, "bilinear", (0, 0, 0), (1, 1, 1))
    model.transforms = ultralytics("data.augment").classify_transforms(224, (0.1, 0.2, 0.3), (0.5, 0.6, 0.7))
    for source in model, saved(model):
        expected = Preprocessing(224, 224, "bilinear", (0.1, 0.2, 0.3), (0.5, 0.6, 0.7))
        assert zoo.load("yolo", source).preprocessing == expected


def test_int8_leaves_the_decoding_alone():
    model = small()
    network = td.trace(zoo.load("yolo", model, nms=False), STATIC, precision="int8", calibration=[X])
    assert any("cv2.0.2" in key for key in network.calibration.ranges)
    assert not [node for node in live(network, "QUANTIZE") + live(network, "CONVOLUTION") if "dfl" in node.path]
    assert live(network, "QUANTIZE")
    assert 1e-4 < relative_error(network.simulate(X)[:, :4], first_output(model)[0][:, :4]) < 0.03


def test_options_that_contradict_the_file():
    model = small()
    model.yaml["scale"] = "n"
    assert zoo.load("yolov8s", model, num_classes=3, scale="n", plain=True).selection.plain
    for name in "yolo", "yolov8n":
        with pytest.raises(td.CheckpointError, match="num_classes=80 was asked for, but .* has num_classes=3"):
            zoo.load(name, model, num_classes=80)
        with pytest.raises(td.CheckpointError, match="scale='s' was asked for"):
            zoo.load(name, model, scale="s")
        with pytest.raises(td.ArgumentError, match="no option 'threshold'; it takes nms, score_threshold"):
            zoo.load(name, model, threshold=0.5)
    with pytest.raises(td.ArgumentError, match="needs weights"):
        zoo.create("yolo")


def test_bare_weights_must_be_a_stock_detectors(tmp_path):
    state = reference("yolo11n").state_dict()
    save_file(state, tmp_path / "best.safetensors")
    model = zoo.load("yolo", tmp_path / "best.safetensors")
    assert (type(model), model.num_classes, model.names, model.size) == (YOLO, 3, None, None)
    for other in state | {"model.23.cv4.0.2.bias": torch.ones(32)}, small().state_dict():
        with pytest.raises(td.CheckpointError, match="pass the .pt that training wrote"):
            zoo.load("yolo", other)


class Gate(torch.nn.Module):
    """A user's own block."""

    def __init__(self, width):
        super().__init__()
        self.squeeze, self.floor = torch.nn.Conv2d(width, width, 1), 0.25
        self.gain = torch.nn.Parameter(torch.ones(width, 1, 1))
        self.register_buffer("shift", torch.rand(width, 1, 1), persistent=False)

    def forward(self, x):
        return x * (self.floor + self.squeeze(x).sigmoid()) * self.gain + self.shift


class OurGate(nn.Module):
    forward = Gate.forward


def advice(source, match):
    """The arguments of the call that a refusal proposes."""
    with pytest.raises(td.CheckpointError, match=match) as refusal:
        zoo.load("yolo", source)
    return re.search(r"zoo\.register_block\('([\w.]+)', '?(\w+)'?\)", str(refusal.value)).groups()


def test_an_unknown_block_is_named_and_can_be_registered(saved):
    model = small([-1, 1, "nn.Identity", []])
    replace(model, 3, Gate(32))
    path = saved(make_lively(model, X))
    name, _ = advice(path, r"test_yolo_checkpoints\.Gate \(at model\.3\)")
    zoo.register_block(name, OurGate)
    assert list(assert_equal(model, path).state_dict()) == list(model.state_dict())


@pytest.mark.parametrize(("path", "stock"), [("model.3", "C2f"), ("model.5", "Detect"), ("", "DetectionModel")])
def test_a_subclass_with_a_stock_name_runs_only_once_it_is_vouched_for(path, stock):
    model = small([-1, 1, "C2f", [32]])
    module = model.get_submodule(path)
    module.__class__ = type(stock, (type(module),), {"__module__": "mine"})
    name, proposed = advice(model, rf"mine\.{stock}")
    assert proposed in (stock, "YourClass")
    zoo.register_block(name, stock)
    assert_equal(model)


def test_a_stock_block_that_was_edited_in_place_can_be_registered():
    class Gated(nn.Module):
        def forward(self, x):
            return self.gate(self.cv2(self.cv1(x)))

    model = small([-1, 1, "Bottleneck", [32, False]])
    model.model[3].gate = torch.nn.Tanh()
    zoo.register_block(advice(model, "model.3 in .* is no stock Bottleneck: it has gate")[0], Gated)
    model.model[3].register_forward_hook(lambda module, inputs, output: output.tanh())
    expected = first_output(model)
    model.model[3]._forward_hooks.clear()
    compare(simulated(zoo.load("yolo", model, nms=False)), expected)


def halved(module, *arguments):
    return arguments[-1] / 2


FAULTS = {
    "has gain, which the stock forward wouldn't use": lambda m: m[3].register_buffer("gain", torch.ones(1)),
    "has add, which": lambda m: (delattr(m[3], "add"), m[3].add_module("add", torch.nn.Identity())),
    "lacks add": lambda m: delattr(m[3], "add"),
    "model.0.conv .* also has act": lambda m: m[0].conv.add_module("act", torch.nn.ReLU()),
    "has cv4, which": lambda m: m[-1].add_module("cv4", copy.deepcopy(m[-1].cv3)),
    "one branch of each kind": lambda m: m[-1].cv3.append(copy.deepcopy(m[-1].cv3[0])),
    "has hooks": lambda m: m[1].register_forward_hook(halved),
    "has a forward of its own": lambda m: setattr(m[1], "forward", functools.partial(halved, None)),
    "layer 1 .* doesn't say which earlier layers": lambda m: delattr(m[1], "f"),
    r"has the strides \[0.0, 0.0\]": lambda m: m[-1].stride.zero_(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_our_forward_would_miss_is_refused(message, saved):
    model = small([-1, 1, "Bottleneck", [32]])
    FAULTS[message](model.model)
    for source in model, saved(model):
        with pytest.raises(td.CheckpointError, match=message):
            zoo.load("yolo", source)


@pytest.mark.parametrize("head", ["WorldDetect", "YOLOESegment", "RTDETRDecoder", "Depth", "SemanticSegment"])
def test_other_kinds_of_model_are_refused_by_name(head):
    model = small()
    model.model[-1].__class__ = getattr(ultralytics("nn.modules.head"), head)
    with pytest.raises(td.CheckpointError, match=rf"\({head}\), which the zoo doesn't build"):
        zoo.load("yolo", model)


def test_wrappers_are_looked_through():
    model = small()
    assert_equal(model, torch.nn.DataParallel(model))
    wrapper = type("Normalising", (torch.nn.Module,), {})()
    wrapper.net = model
    with pytest.warns(UserWarning, match="only the YOLO inside the .*Normalising"):
        zoo.load("yolo", wrapper)
    wrapper.teacher = model
    with pytest.raises(td.CheckpointError, match="pass the YOLO model itself"):
        zoo.load("yolov8n", wrapper)


@pytest.mark.parametrize(
    ("name", "block", "message"),
    [("Gate", OurGate, "module and name"), ("a.Gate", Gate, "subclass of trtdsl"), ("a.Gate", "C9", "no stock block")],
)
def test_register_block_checks_its_arguments(name, block, message):
    with pytest.raises(td.ArgumentError, match=message):
        zoo.register_block(name, block)


@pytest.fixture
def original(monkeypatch):
    """Makes small models that pickle as the original YOLOv5's do. Each forward is written from the formulas."""
    for name in "models", "models.common", "models.yolo":
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))

    def module(path, forward, **members):
        package, _, kind = f"models.{path}".rpartition(".")
        made = type(kind, (torch.nn.Module,), {"__module__": package, "forward": forward})
        instance = vars(sys.modules[package]).setdefault(kind, made)()
        for name, value in members.items():
            setattr(instance, name, value)
        return instance

    def conv(inputs, outputs, size=3, stride=1):
        parts = torch.nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), torch.nn.BatchNorm2d(outputs)
        members = dict(zip(("conv", "bn", "act"), (*parts, torch.nn.Hardswish())))
        return module("common.Conv", lambda self, x: self.act(self.bn(self.conv(x))), **members)

    def focus(self, x):
        return self.conv(x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 5, 3, 1, 2, 4).flatten(1, 3))

    def detect(self, levels):
        rows = []
        for x, predict, sizes, stride in zip(levels, self.m, self.anchors, self.stride):
            cells = torch.cartesian_prod(*map(torch.arange, x.shape[2:])).flip(1)
            for raw, size in zip(predict(x).flatten(2).mT.split(self.no, 2), sizes):
                p = raw[..., : 5 + self.nc].sigmoid()
                centre, extent = cells + 2 * p[..., :2] - 0.5, 4 * p[..., 2:4] ** 2 * size
                rows.append(torch.cat([centre * stride, extent * stride, p[..., 4:], raw[..., 5 + self.nc :]], 2))
        return (torch.cat(rows, 1), self.proto(levels[0])) if hasattr(self, "proto") else torch.cat(rows, 1)

    def run(self, x):
        results = [x := layer(x) for layer in self.model[:-1]]
        return (self.model[-1](x if self.model[-1].f == -1 else results[-2:]),)

    def make(kind):
        if kind == "Classify":
            parts = {"conv": conv(32, 64), "pool": torch.nn.AdaptiveAvgPool2d(1), "drop": torch.nn.Dropout()}
            forward = lambda self, x: self.linear(self.conv(x).mean((2, 3)))  # noqa: E731
            head = module("common.Classify", forward, **parts, linear=torch.nn.Linear(64, 3))
        else:
            width = 8 + 4 * (kind == "Segment")
            towers = torch.nn.ModuleList(torch.nn.Conv2d(32, 3 * width, 1) for _ in range(2))
            head = module(f"yolo.{kind}", detect, nc=3, no=width, nl=2, na=3, m=towers, stride=torch.tensor([8.0, 16]))
            head.register_buffer("anchors", torch.arange(2, 14).view(2, 3, 2) / 2)
            head.anchor_grid = [torch.empty(0)] * 2
        if kind == "Segment":
            parts = {"cv1": conv(32, 8), "upsample": torch.nn.Upsample(None, 2), "cv2": conv(8, 8), "cv3": conv(8, 4)}
            forward = lambda self, x: torch.nn.Sequential(*self.children())(x)  # noqa: E731
            head.nm, head.proto = 4, module("common.Proto", forward, **parts)
        layers = module("common.Focus", focus, conv=conv(12, 16)), conv(16, 16, 3, 2), conv(16, 32, 3, 2)
        layers = torch.nn.Sequential(*layers, conv(32, 32, 3, 2), head)
        for index, layer in enumerate(layers):
            layer.i, layer.f = index, [2, 3] if layer is head and kind != "Classify" else -1
        return make_lively(module("yolo.Model", run, model=layers, names=["ant", "bee", "cat"]), X)

    return make


@pytest.mark.parametrize("kind", ["Detect", "Segment"])
def test_anchor_boxes(kind, original, saved, runner, record_property):
    model = original(kind)
    ours = zoo.load("yolo", saved(model, opt={"imgsz": 128}), nms=False)
    assert (ours.task, ours.names, ours.size, ours.channels) == (TASKS[kind], ["ant", "bee", "cat"], (128, 128), 3)
    run, limit = runner(td.trace(ours, DYNAMIC)), GPU_LIMIT if runner.on_gpu else 1e-4
    errors = [compare(run(x), first_output(model, x), limit, axis=2, classes=4) for x in (X, pictures(3, 96, 64))]
    record_property("error", max(errors))


def test_a_score_with_anchor_boxes_includes_the_objectness(original):
    model = original("Segment")
    found = simulated(zoo.load("yolo", model, score_threshold=0.4))
    for index, rows in enumerate(torch.tensor(first_output(model)[0])):
        scores, classes = (rows[:, 4:5] * rows[:, 5:8]).max(1)
        boxes = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
        kept = torchvision.ops.batched_nms(boxes, scores, classes, 0.7)
        kept = kept[scores[kept] > 0.4]
        assert found["count"][index] == len(kept) > 2
        for name, values in ("boxes", boxes), ("scores", scores), ("classes", classes), ("coefficients", rows[:, 8:]):
            np.testing.assert_allclose(found[name][index, : len(kept)], values[kept], atol=2e-3)


def test_anchor_boxes_of_early_releases_and_of_forks(original, saved):
    model = original("Detect")
    old = copy.deepcopy(model)
    head = old.model[-1]
    del head.anchor_grid
    head.register_buffer("anchor_grid", (head.anchors * head.stride.view(2, 1, 1)).view(2, 1, 3, 1, 1, 2))
    head.anchors.zero_()
    compare(simulated(zoo.load("yolo", saved(old), nms=False)), first_output(model), axis=2, classes=4)
    head.no += 10  # as with a face's landmarks
    with pytest.raises(td.CheckpointError, match="predicts 18 values for each box"):
        zoo.load("yolo", old)


def test_the_original_classifier_gives_logits_of_normalised_pictures(original, saved):
    model = original("Classify")
    ours = assert_equal(model, saved(model, opt={"imgsz": 96}))
    assert (ours.gives_probabilities, ours.preprocessing) == (False, Preprocessing(96, 96, "linear"))


WRITE_YOLOV5 = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from models import yolo
from tests.zoo.yolos import make_lively, pictures
x = pictures(2, 64, 128)
for index, name in enumerate(sys.argv[2:]):
    config, _, form = name.partition(":")
    model = yolo.DetectionModel(f"{sys.argv[1]}/models/{config}.yaml", nc=3)
    model = make_lively(yolo.ClassificationModel(model=model, nc=3) if form == "classify" else model, x)
    torch.save({"model": (model.fuse() if form == "fused" else model).half()}, f"{index}.pt")
    output = model.float()(torch.tensor(x))
    torch.save([output] if form == "classify" else list(output[:-1]), f"{index}.out")
"""
YOLOV5 = """yolov5n yolov5n:fused yolov5n:classify segment/yolov5n-seg hub/yolov5n6 hub/yolov5s-ghost
hub/yolov5s-transformer hub/yolov5s-LeakyReLU hub/yolov3-tiny""".split()  # noqa: SIM905


@pytest.mark.skipif("TRTDSL_TEST_YOLOV5" not in os.environ, reason="needs $TRTDSL_TEST_YOLOV5, a clone of YOLOv5")
def test_files_that_the_original_yolov5_writes(tmp_path, record_property):
    result = python("-c", WRITE_YOLOV5, os.path.abspath(os.environ["TRTDSL_TEST_YOLOV5"]), *YOLOV5, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for index, name in enumerate(YOLOV5):
        expected = tuple(each.detach().numpy() for each in torch.load(tmp_path / f"{index}.out"))
        actual = simulated(zoo.load("yolo", tmp_path / f"{index}.pt", nms=False))
        record_property(name, compare(actual, expected, axis=2, classes=4))
