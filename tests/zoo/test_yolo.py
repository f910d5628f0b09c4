"""YOLO against Ultralytics, with seeded weights, and not trained ones."""

import functools
import importlib.util

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import trtdsl as td
import zoo
from tests.support import python, relative_error
from tests.zoo.references import PHOTOS, prepared, task_for
from tests.zoo.seeded import check, images, seed

INPUT = td.Input("image", (td.Dim("batch", 1, 4, 4), 3, td.Dim("height", 32, 96, 160), td.Dim("width", 32, 128, 160)))
WITHOUT_ULTRALYTICS = """
import sys
sys.modules["ultralytics"] = None
from zoo.command import main
sys.exit(main(sys.argv[1:]))
"""


def ultralytics(module):
    """It skips without Ultralytics, but fails if one of its modules has moved or can't be imported."""
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("needs Ultralytics")
    return importlib.import_module(f"ultralytics.{module}")


def upstream(name, classes):
    return ultralytics("nn.tasks").DetectionModel(f"{name}.yaml", nc=classes, verbose=False)


def photos():
    return prepared(task_for("yolov8n", "--size=96x128", "--batch=4"), *PHOTOS)


@functools.cache
def lively_weights(name):
    """Seeded weights, made without Ultralytics, whose scores depend on the picture and don't saturate."""
    model = zoo.create(name, num_classes=3, nms=False).init_random()
    state = {key: value.numpy().copy() for key, value in model.state_dict().items()}
    for key, array in state.items():
        if ".dfl." in key:
            array[0, :, 0, 0] = range(16)
        elif key.endswith(("bias", "running_mean")):
            array *= 0
        elif array.ndim == 4:
            array *= 1.5
    heads = [f"model.{len(model.model) - 1}.cv{tower}.{level}.2" for tower in (2, 3) for level in range(3)]
    results = td.trace(model.load(state), INPUT).add_output(*heads).simulate(photos())
    return state | {f"{path}.weight": state[f"{path}.weight"] / results[path].std() for path in heads}


def lively(name, **options):
    return zoo.load(name, lively_weights(name), **options)


@pytest.mark.parametrize(("name", "gpu_limit"), [("yolov8n", 1.2e-3), ("yolo11n", 2e-3)])
def test_matches_ultralytics(name, gpu_limit, runner, record_property):
    x = images(2, 96, 160)
    reference = seed(upstream(name, 80), x)
    run = runner(td.trace(zoo.load(name, reference, nms=False), INPUT))
    for batch in images(3, 64, 32), x:
        actual, expected = run(batch), reference(torch.tensor(batch))[0]
        assert relative_error(actual[:, :4], expected[:, :4]) < (1e-3 if runner.on_gpu else 1e-5)
    check(actual[:, 4:], expected[:, 4:], runner, record_property, gpu_limit)


@pytest.mark.parametrize("name", [f"yolo{version}{scale}" for version in ("v8", "11") for scale in "smlx"])
def test_scale_and_classes_come_from_the_checkpoint(name):
    with torch.device("meta"):
        tasks = ultralytics("nn.tasks")
        layers = tasks.parse_model(tasks.yaml_model_load(f"{name}.yaml") | {"nc": 120}, ch=3, verbose=False)[0]
    shapes = {f"model.{key}": tuple(value.shape) for key, value in layers.state_dict().items()}
    options = zoo.factory.options_in(name[:-1], {key: np.broadcast_to(0.0, shape) for key, shape in shapes.items()})
    assert options == {"num_classes": 120, "scale": name[-1]}
    assert {key: value.shape for key, value in zoo.create(name[:-1], **options).state_dict().items()} == shapes


@pytest.mark.gpu
def test_engine_matches_the_simulator(record_property):
    network, x = td.trace(lively("yolo11n", nms=False), INPUT), photos()
    actual, expected = network.build()(x), network.simulate(x)
    record_property("error", error := float(relative_error(actual[:, 4:], expected[:, 4:])))
    assert error < 2.7e-3 < 0.05 < relative_error(expected[0, 4:], expected[1, 4:])
    assert relative_error(actual[:, :4], expected[:, :4]) < 1.5e-3


def test_each_of_four_images_gets_its_own_detections(runner):
    x, run = photos(), runner(td.trace(lively("yolov8n", score_threshold=0.55), INPUT))
    together = run(x)
    raw = td.trace(lively("yolov8n", nms=False), INPUT).simulate(x)
    assert len({scores.tobytes() for scores in together["scores"]}) == 4
    for row in range(4):
        mine, alone = {key: v[row] for key, v in together.items()}, {key: v[0] for key, v in run(x[[row]]).items()}
        boxes = torchvision.ops.box_convert(torch.tensor(raw[row, :4].T), "cxcywh", "xyxy")
        scores, classes = torch.tensor(raw[row, 4:]).max(0)
        kept = torchvision.ops.batched_nms(boxes, scores, classes, 0.7)
        kept = kept[scores[kept] > 0.55]
        assert 3 < len(kept) < (scores > 0.55).sum()
        for expected in alone["boxes"][: alone["count"]], boxes[kept].numpy():
            # On a GPU, TF32 moves these boxes by up to 2 pixels, and may settle a near tie the other way.
            near = np.abs(mine["boxes"][: mine["count"], None] - expected).max(2) < (3 if runner.on_gpu else 1e-2)
            assert min(near.any(0).mean(), near.any(1).mean()) >= (0.85 if runner.on_gpu else 1)


def test_three_class_checkpoint_builds_without_ultralytics(tmp_path):
    model = seed(upstream("yolo11n", 3), images(2, 64, 64)).half()
    torch.save({"epoch": -1, "model": model, "ema": None, "optimizer": None}, tmp_path / "best.pt")
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\n")
    options = "--weights", "best.pt", "--build", "--size", "128", "--labels", "names.txt", "--run", PHOTOS[0]
    result = python("-c", WITHOUT_ULTRALYTICS, "yolo11", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "num_classes=3, scale=n" in result.stdout
    assert any(f"{name} at (" in result.stdout for name in ("ant", "bee", "cat"))
    assert Image.open(tmp_path / "cat.yolo11.jpg").size == Image.open(PHOTOS[0]).size


@pytest.mark.parametrize(("size", "auto"), [("320", False), ("32:320:640", True), ("640", False)])
def test_letterbox_and_boxes_are_ultralytics(size, auto):
    augment, ops = ultralytics("data.augment"), ultralytics("utils.ops")
    task, photo = task_for("yolov8n", "--size", size), Image.open(PHOTOS[0])
    expected = augment.LetterBox((320, 320) if auto else (int(size),) * 2, auto=auto)(image=np.asarray(photo))
    np.testing.assert_allclose(255 * prepared(task, PHOTOS[0])[0].transpose(1, 2, 0), expected, atol=1.01)
    box = np.float32([[40, 120, 200, 200]])
    outputs = {"count": 1, "boxes": box, "scores": np.float32([0.9]), "classes": np.int32([15])}
    task.decode(sample := task.sample(photo), outputs)
    assert sample.result.labels == ["cat"]
    expected = ops.scale_boxes(expected.shape[:2], box.copy(), photo.size[::-1])
    np.testing.assert_allclose(sample.result.boxes, expected, atol=1)
