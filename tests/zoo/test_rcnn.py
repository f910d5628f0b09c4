"""Faster R-CNN and Mask R-CNN against torchvision, with seeded weights."""

import functools
import json
import re

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.references import PHOTOS, prepared, task_for
from tests.zoo.seeded import check, images, seed, skeleton
from zoo import factory
from zoo.command import main
from zoo.tasks.two_stage_detection import pasted

NAMES = [name for name in zoo.names() if "rcnn" in name]
X = images(2, 75, 110)
FEW = {"proposals": 60, "max_detections": 12, "score_threshold": 0.05}
AS_GIVEN = {"min_size": 75, "max_size": 110, "image_mean": [0] * 3, "image_std": [1] * 3}


def lively(model, x):
    """Seeds it, so that its proposals stay near their anchors and every class wins somewhere."""
    head = seed(model, x).roi_heads.box_predictor.cls_score
    model.rpn.head.bbox_pred.weight /= 4

    def centre(layer, inputs, output):
        layer.bias -= output.mean(0)
        layer.weight *= (gain := 2 / output.std(0).mean())
        layer.bias *= gain

    with head.register_forward_hook(centre):
        model(torch.as_tensor(x))
    return model


@functools.cache
def reference(name):
    counts = {"rpn_pre_nms_top_n_test": 60, "rpn_post_nms_top_n_test": 60, "box_detections_per_img": 12}
    model = skeleton(name, num_classes=4, **counts, **AS_GIVEN).to_empty(device="cpu")
    model.rpn.anchor_generator = torchvision.models.detection.faster_rcnn._default_anchorgen()  # off the meta device
    return lively(model, X)


def traced(name, *sides, **options):
    model = zoo.load(name, reference(name).state_dict(), **FEW | options)
    return td.trace(model, td.Input("image", (td.Dim("batch", 1, 2, 3), 3, *sides)))


def matched(found, row, expected):
    """The rows of ours and of torchvision's that are one object. TF32 may tip a close call, and so change a few."""
    same = found["classes"][row][:, None] == expected["labels"].numpy()
    overlaps = torchvision.ops.box_iou(torch.tensor(found["boxes"][row]), expected["boxes"]).numpy()
    return np.nonzero(same & (overlaps > 0.95))


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn"])
def test_detections_match_torchvision(name, runner, record_property):
    sides = (75, 110) if "v2" in name else (td.Dim("height", 32, 96, 128), td.Dim("width", 32, 96, 128))
    engine = runner(traced(name, *sides))
    found, expected = engine(X), reference(name)(torch.tensor(X))
    pairs = [matched(found, row, each) for row, each in enumerate(expected)]
    record_property("matched", sum(len(ours) for ours, _ in pairs))
    assert found["count"].tolist() == [12, 12]
    assert all(len(ours) >= (10 if runner.on_gpu else 12) for ours, _ in pairs)
    assert len(np.unique(found["classes"])) == 3
    for key, limit in {"boxes": 1.3e-3, "scores": 4e-3}.items():
        ours = np.concatenate([found[key][row][rows] for row, (rows, _) in enumerate(pairs)])
        theirs = np.concatenate([each[key][rows] for each, (_, rows) in zip(expected, pairs)])
        record_property(key, error := float(relative_error(ours, theirs)))
        assert error < (limit if runner.on_gpu else 1e-4)
    if "masks" in found:  # at our own boxes, since a mask follows its box
        heads, maps = (
            reference(name).roi_heads,
            reference(name).backbone(torch.tensor(np.pad(X, [(0, 0)] * 2 + [(0, 21), (0, 18)]))),
        )
        logits = heads.mask_predictor(
            heads.mask_head(heads.mask_roi_pool(maps, list(torch.tensor(found["boxes"])), [(75, 110)] * 2))
        )
        masks = logits[range(24), found["classes"].ravel()].sigmoid().unflatten(0, (2, 12))
        check(found["masks"], masks, runner, record_property, gpu_limit=7e-4)


def test_rows_past_the_objects_are_empty():
    """The picture has fewer anchors than there are proposals, and fewer objects than rows."""
    name, x = "maskrcnn_resnet50_fpn", X[:1, :, :32, :32]
    found = traced(name, 32, 32, proposals=300, score_threshold=0.9).simulate(x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference(name).transform, "min_size", (32,))
        patch.setattr(reference(name).roi_heads, "score_thresh", 0.9)
        for counts in reference(name).rpn._pre_nms_top_n, reference(name).rpn._post_nms_top_n:
            patch.setitem(counts, "testing", 300)
        (expected,) = reference(name)(torch.tensor(x))
    count = found["count"][0]
    assert 0 < count == len(expected["boxes"]) < 12
    np.testing.assert_allclose(found["boxes"][0, :count], expected["boxes"], atol=1e-2)
    assert not found["masks"][0, count:].any()


def test_an_overflow_reaches_the_scores():
    x = X[:1, :, :32, :32] * np.float32(np.inf)
    assert np.isinf(traced("maskrcnn_resnet50_fpn", 32, 32).simulate(x)["scores"]).any()


@pytest.mark.parametrize("name", NAMES)
def test_variant_has_torchvisions_shapes(name):
    shapes = [
        {key: tuple(value.shape) for key, value in m.state_dict().items()} for m in (zoo.create(name), skeleton(name))
    ]
    assert shapes[0] == shapes[1]


def test_the_published_spelling_loads_with_its_epsilon():
    """The first version's files have frozen BatchNorms, and keys from before torchvision 0.13."""
    name, state = "maskrcnn_resnet50_fpn", {}
    for key, value in reference(name).state_dict().items():
        key = re.sub(r"(_blocks\.\d)\.0|(head\.conv)\.0\.0", r"\1\2", key)
        state[re.sub(r"mask_head\.(\d)\.0", lambda found: f"mask_head.mask_fcn{int(found[1]) + 1}", key)] = value
    state = {key: value for key, value in state.items() if "num_batches" not in key}
    assert {"rpn.head.conv.bias", "backbone.fpn.inner_blocks.0.weight"} < state.keys()
    model, found = factory.restore(name, state)
    assert (found["num_classes"], found["eps"]) == (4, 0) and model.backbone.body.bn1.eps == 0
    assert np.array_equal(model.roi_heads.mask_head[3][0].weight.numpy(), state["roi_heads.mask_head.mask_fcn4.weight"])
    with pytest.raises(td.CheckpointError, match=r"whole model.*state_dict\(\)"):
        zoo.load(name, reference(name))


@pytest.mark.parametrize("for_each_map", [False, True])
def test_other_anchors_are_torchvisions(for_each_map):
    sizes, ratios = [(8, 12), (16, 25), (32, 50), (64, 99), (128, 200)], (0.3, 1, 2.5)
    expected = torchvision.models.detection.rpn.AnchorGenerator(sizes, [ratios] * 5).cell_anchors
    model = zoo.create(
        "fasterrcnn_resnet50_fpn", anchor_sizes=sizes, aspect_ratios=[ratios] * 5 if for_each_map else ratios
    )
    assert np.array_equal(model.rpn.anchors, expected)


@pytest.mark.parametrize("photo", [PHOTOS[0], PHOTOS[2]])
def test_preprocessing_is_torchvisions(photo):
    picture = torchvision.transforms.functional.to_tensor(Image.open(photo))
    batch, _ = skeleton(NAMES[0]).transform.eval()([picture])
    (height, width), ours = batch.image_sizes[0], prepared(task_for(NAMES[0]), photo)
    np.testing.assert_allclose(ours, batch.tensors[..., :height, :width], atol=1 / 255 / 0.224)  # ours is uint8 between


def test_masks_are_pasted_as_torchvision_does():
    masks = torch.rand(5, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[0, 0, 90, 60], [10.3, 20.8, 14.1, 55], [80, 50, 90, 60], [5, 5, 5.1, 5.1], [0.5, 7, 66, 9]])
    crops = [pasted(mask[0], box.reshape(2, 2), (90, 60)) for mask, box in zip(masks.numpy(), boxes.numpy())]
    expected = torchvision.models.detection.roi_heads.paste_masks_in_image(masks, boxes, (60, 90))[:, 0] > 0.5
    assert np.array_equal(zoo.Result("segment", "", np.zeros((60, 90, 3)), mask_crops=crops).masks, expected)


@pytest.mark.parametrize("where", ["simulator", pytest.param("engine", marks=pytest.mark.gpu)])
def test_the_command_finds_torchvisions_objects(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(td, "has_gpu", lambda: where == "engine")
    name, photo = "maskrcnn_resnet50_fpn", Image.open(PHOTOS[1]).resize((96, 64))
    photo.save("cup.png")
    torch.save(reference(name).state_dict(), "weights.pth")
    options = "--weights=weights.pth --size=64x96 --precision=fp32 --max-detections=5 --format json --run cup.png"
    assert main([name, *options.split()]) == 0
    (result,) = json.loads((tmp_path / f"{name}.json").read_text())

    model = skeleton(name, num_classes=4, min_size=64, box_detections_per_img=5)
    model.load_state_dict(reference(name).state_dict(), assign=True)
    model.rpn.anchor_generator = reference(name).rpn.anchor_generator
    (expected,) = model.eval().requires_grad_(False)([torchvision.transforms.functional.to_tensor(photo)])
    best = result["objects"][0]
    row = int((expected["boxes"] - torch.tensor(best["box"])).abs().sum(1).argmin())
    assert (result["task"], len(result["objects"]), best["class"]) == ("segment", 5, expected["labels"][row])
    np.testing.assert_allclose(best["box"], expected["boxes"][row], atol=0.5)
    assert sum(best["mask"]["counts"][1::2]) == pytest.approx(int((expected["masks"][row] > 0.5).sum()), rel=0.05)


def test_files_and_scores_count_classes_without_the_background(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name, labels = "maskrcnn_resnet50_fpn", tmp_path / "set/labels"
    (tmp_path / "set/images").mkdir(parents=True)
    Image.open(PHOTOS[1]).resize((96, 64)).save("set/images/cup.png")
    torch.save({key: value for key, value in reference(name).state_dict().items() if "mask" not in key}, "weights.pth")
    options = (
        "fasterrcnn_resnet50_fpn --weights=weights.pth --size=64x96 --max-detections=5 --model-option proposals=30"
    )
    assert main([*options.split(), "--no-annotate", "--format", "json", "coco", "yolo", "--run", "set/images"]) == 0
    (result,), entries = (json.loads(next(tmp_path.glob(f"*fpn.{end}")).read_text()) for end in ("json", "coco.json"))
    lines = [line.split()[:-1] for line in next(tmp_path.glob("*.labels/cup.txt")).read_text().splitlines()]
    classes = [each["class"] for each in result["objects"]]
    assert classes == [entry["category_id"] for entry in entries] == [int(line[0]) + 1 for line in lines] != []

    labels.mkdir()
    (labels / "cup.txt").write_text("\n".join(map(" ".join, lines)))
    (labels / "classes.txt").write_text("ant\nbee\nwasp")
    capsys.readouterr()
    assert main([*options.split(), "--evaluate", "set"]) == 0
    assert re.search(r"all +5 +1\.0000", capsys.readouterr().out)


def test_labels_may_name_the_background_or_leave_it_out():
    def names(labels):
        task = task_for(NAMES[0])
        task.labels = labels
        return task.class_names(3)

    assert names(["ant", "bee"]) == names(["__background__", "ant", "bee"]) == ["N/A", "ant", "bee"]
    with pytest.raises(td.ArgumentError, match="3 names, but the model has 2 classes and a background"):
        names(["ant", "bee", "background"])
