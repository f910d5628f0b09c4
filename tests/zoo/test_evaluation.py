"""Labelled folders, and the figures that known results get on them."""

import json
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtdsl as td
from zoo.evaluation import load
from zoo.media import pictures
from zoo.results import MaskCrop, Result

pytest.importorskip("pycocotools", reason="mAP comes from pycocotools")
pytest.importorskip("yaml", reason="data.yaml needs PyYAML")

NAMES = ("cat", "guide dog")
BOX = (20, 10, 60, 50)  # in a picture of 200 x 100
LINE = "1 0.2 0.3 0.2 0.4\n"
POLYGON = "1 0.1 0.1 0.3 0.1 0.3 0.5 0.1 0.5\n"
CONFIG = "val: images/val\nnames:\n  0: cat\n  1: guide dog\n"
PERFECT = {"box mAP50-95": 1, "box mAP50": 1}


def make(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(path)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def yolo(root, text=LINE, config=CONFIG):
    return make(root, {"images/val/a.jpg": None, "labels/val/a.txt": text, "data.yaml": config})


def coco(image=(), **annotation):
    return {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 200, "height": 100, **dict(image)}],
        "categories": [{"id": 0, "name": "pets"}, {"id": 7, "name": "Guide_Dog"}, {"id": 8, "name": "cat"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 7, "bbox": [20, 10, 40, 40], **annotation}],
    }


def result(source, boxes=(BOX,), classes=1, task="detect", **fields):
    boxes, image = np.float32(boxes).reshape(-1, 4), np.zeros((100, 200, 3), np.uint8)
    classes, scores = np.broadcast_to(np.int32(classes), len(boxes)), np.linspace(0.9, 0.1, len(boxes))
    return Result(task, str(source), image, names=NAMES, classes=classes, scores=scores, boxes=boxes, **fields)


def metrics(path, task="detect", **fields):
    labelled = load(path, task, NAMES)
    return labelled.score(result(picture, task=task, **fields) for picture in labelled.pictures).metrics


def test_a_case_worked_out_by_hand(tmp_path, capsys):
    extra = {"images/val/b.jpg": None, "images/val/c.jpg": None, "labels/val/b.txt": LINE + "0 .5 .5 1 1"}
    labelled = load(make(yolo(tmp_path), extra), "detect", NAMES)
    a, b, c = labelled.pictures
    # By score: a hit, a false alarm on the background, and an overlap of 0.72. No cat is found.
    late = replace(result(b, [(20, 10, 60, 38.8)]), scores=np.float32([0.2]))
    scores = labelled.score([result(a), late, replace(result(c), scores=np.float32([0.5]))])
    loose, strict = (51 + 50 * 2 / 3) / 101, 51 / 101  # precision at 101 recalls
    assert scores.metrics == pytest.approx({"box mAP50-95": (loose + strict) / 4, "box mAP50": loose / 2})
    assert (scores.pictures, scores.labelled, scores.unread, capsys.readouterr().out) == (3, 3, [], "")
    assert str(scores).splitlines()[1:] == [
        "class      labels  box mAP50-95  box mAP50",
        "all             3        0.3350     0.4175",
        "cat             1        0.0000     0.0000",
        "guide dog       2        0.6700     0.8350",
        f"note: images with no label file count as background: 1, such as {c}",
    ]


def test_scoring_picture_by_picture_equals_pycocotools_on_the_whole(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    random, data, results, entries = np.random.default_rng(0), coco() | {"images": [], "annotations": []}, [], []
    for image in range(12):
        make(tmp_path, {f"{image}.jpg": None})
        data["images"].append({"id": image, "file_name": f"{image}.jpg"})
        boxes, classes = random.uniform(20, 50, (image % 5, 4)), random.integers(2, size=image % 5)
        for box, label in zip(boxes.tolist(), classes.tolist()):
            entry = {"id": len(data["annotations"]) + 1, "image_id": image, "category_id": 8 - label, "bbox": box}
            data["annotations"].append(entry | {"area": 1, "iscrowd": int(random.random() < 0.2)})
        boxes, classes = (boxes.repeat(3, 0) + random.normal(0, 2, (3 * len(boxes), 4))).round(), classes.repeat(3)
        found = result(tmp_path / f"{image}.jpg", np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], classes)
        results.append(found)
        for box, label, score in zip(boxes.tolist(), classes.tolist(), found.scores):
            entries.append({"image_id": image, "category_id": 8 - label, "bbox": box, "score": score})
    truth = COCO(make(tmp_path, {"labels.json": data}) / "labels.json")
    reference = COCOeval(truth, truth.loadRes(entries), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert 0.1 < reference.stats[0] < 0.9
    assert list(load(tmp_path, "detect", NAMES).score(results).metrics.values()) == pytest.approx(reference.stats[:2])


@pytest.mark.parametrize(("rank", "expected"), [(1, 1), (300, 1 / 300), (301, 0)])
def test_300_detections_count(tmp_path, rank, expected):
    found = metrics(yolo(tmp_path), boxes=[(0, 0, 5, 5)] * (rank - 1) + [BOX])
    assert found == pytest.approx(dict.fromkeys(PERFECT, expected))


def test_finding_nothing_scores_0(tmp_path):
    assert set(metrics(yolo(tmp_path, POLYGON), "segment", boxes=[], mask_crops=[]).values()) == {0}


@pytest.mark.parametrize(("rows", "expected"), [(40, 1), (29, 0.5)])
@pytest.mark.parametrize("form", ["yolo", "polygon", "rle"])
def test_masks(tmp_path, form, rows, expected):
    runs = {"size": [100, 200], "counts": [2010, *[40, 60] * 39, 40, 14050]}
    data = coco(segmentation=runs if form == "rle" else [[20, 10, 60, 10, 60, 50, 20, 50]])
    root = yolo(tmp_path, POLYGON) if form == "yolo" else make(tmp_path, {"a.jpg": None, "a.json": data})
    found = metrics(root, "segment", mask_crops=[MaskCrop(20, 10, np.ones((rows, 40), bool))])
    assert found == PERFECT | {"mask mAP50-95": expected, "mask mAP50": 1}


@pytest.mark.parametrize(("similarity", "expected"), [(1, 1), (0.71, 0.5), (0.69, 0.4)])
@pytest.mark.parametrize(("count", "sigma", "flags"), [(17, 0.026, True), (4, 1 / 4, True), (3, 1 / 3, False)])
def test_poses(tmp_path, count, sigma, flags, similarity, expected):
    points = " 0.2 0.3 2" + " 0 0 0" * (count - 1) if flags else " 0.2 0.3" + " -1 -1" * (count - 1)
    keypoints = np.zeros((1, count, 2))
    keypoints[0, 0] = 40 + np.sqrt(-np.log(similarity) * 8 * sigma**2 * 0.53 * 1600), 30
    found = metrics(yolo(tmp_path, LINE.strip() + points), "pose", keypoints=keypoints)
    assert found == PERFECT | {"pose mAP50-95": expected, "pose mAP50": 1}


def test_cocos_own_area_scales_a_pose(tmp_path):
    make(tmp_path, {"a.jpg": None, "a.json": coco(keypoints=[40, 30, 2], area=10)})
    keypoints = np.float32([[[40 + np.sqrt(-np.log(0.71) * 80), 30, 1]]])
    assert metrics(tmp_path, "pose", keypoints=keypoints)["pose mAP50-95"] == 0.5
    with pytest.raises(td.ArgumentError, match="gives 2 keypoints, and .* is labelled with 1"):
        metrics(tmp_path, "pose", keypoints=keypoints.repeat(2, 1))


@pytest.mark.parametrize(("angle", "expected"), [(0, 1), (np.pi / 2, 1), (np.pi / 4, 0.5)])
@pytest.mark.parametrize("line", [POLYGON, "1 -0.01 0 0.02 0 0.02 0.06 -0.01 0.06"], ids=["large", "tiny, at the edge"])
def test_oriented_boxes(tmp_path, line, angle, expected):
    """A square and the same one turned by 45 degrees overlap by 0.707."""
    box = (40, 30, 40, 40) if line == POLYGON else (1, 3, 6, 6)
    found = metrics(yolo(tmp_path, line), "obb", oriented_boxes=np.float32([[*box, angle]]))
    assert found == {"obb mAP50-95": expected, "obb mAP50": 1}


STANDARD = {"images/val/a.jpg": None, "labels/val/a.txt": LINE, "images/train/b.jpg": None}
ROBOFLOW = {"valid/images/a.jpg": None, "valid/labels/a.txt": LINE, "test/images/b.jpg": None}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        (STANDARD, "."),
        (STANDARD, "images/val"),
        (STANDARD | {"pets.yml": "path: /moved/away\n" + CONFIG}, "."),
        (STANDARD | {"sets/pets.yaml": "path: ..\n" + CONFIG}, "sets/pets.yaml"),
        (STANDARD | {"data.yaml": "val: [val.txt]", "val.txt": ".\\images\\val\\a.jpg\r\n\r\n"}, "."),
        (ROBOFLOW | {"data.yaml": "val: ../valid/images\nnames: [Cat, guide-dog]"}, "."),
        (ROBOFLOW, "."),
        ({"images/a.1.jpg": None, "labels/a.1.txt": LINE}, "."),
        ({"a.jpg": None, "a.txt": LINE, "classes.txt": "cat\nguide dog\n", "notes.json": []}, "."),
        ({"valid/a.jpg": None, "valid/_annotations.coco.json": coco()}, "."),
        ({"val2017/a.jpg": None, "annotations/instances_val2017.json": coco(), "annotations/train.json": "?"}, "."),
        ({"images/a.jpg": None, "annotations/x.json": coco()}, "annotations/x.json"),
    ],
)
def test_layouts(tmp_path, monkeypatch, files, given):
    monkeypatch.chdir(make(tmp_path, files))
    labelled = load(given, "detect", NAMES)
    assert (len(labelled.pictures), labelled.notes, metrics(given)) == (1, [], PERFECT)


@pytest.mark.parametrize("text", ["\ufeff1 0.2 0.3 0.2 0.4 \r\n\r\n", "\n 1.0\t2e-1  .3 0.2 0.4", LINE * 2, POLYGON])
def test_label_files_as_people_save_them(tmp_path, text):
    assert metrics(yolo(tmp_path, text, "\ufeff" + CONFIG.replace("\n", "\r\n"))) == PERFECT


def test_a_detector_is_scored_on_a_pose_sets_boxes(tmp_path):
    assert metrics(yolo(tmp_path, LINE.strip() + " 0.9 0.9", CONFIG + "kpt_shape: [1, 2]")) == PERFECT


@pytest.mark.parametrize(
    ("names", "listed", "label"),
    [(["no", "010"], "[no, 010]", 1), (["0", "1"], "[a, b]", 1), (["N/A", "a", "N/A", "b"], "[a, b]", 3)],
)
def test_names_that_agree(tmp_path, names, listed, label):
    labelled = load(yolo(tmp_path, config=f"val: images\nnames: {listed}"), "detect", names)
    assert labelled.score([result(labelled.pictures[0], classes=label)]).metrics == PERFECT


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_labels_are_of_the_upright_picture(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / name, exif=exif)
    stored = coco({"file_name": name, "width": 100, "height": 200})
    make(tmp_path, {"a.txt": LINE, "x/upright.json": coco({"file_name": name}), "x/stored.json": stored})
    found = replace(result(tmp_path / name), image=np.asarray(pictures.read(tmp_path / name)))
    for given in tmp_path, tmp_path / "x/upright.json":
        assert load(given, "detect", NAMES).score([found]).metrics == PERFECT
    with pytest.raises(td.ArgumentError, match="labelled as 100x200, but is 200x100, .* EXIF"):
        load(tmp_path / "x/stored.json", "detect", NAMES)


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("detect", "2 .2 .3 .2 .4", "there is no class 2"),
        ("detect", "-1 .2 .3 .2 .4", "there is no class -1"),
        ("detect", "0.5 .2 .3 .2 .4", "there is no class 0.5"),
        ("detect", "1 0,2 0,3 0,2 0,4", "'0,2' is no number"),
        ("detect", "1 nan .3 .2 .4", "'nan' is no number"),
        ("detect", "1 40 30 40 40", "40 is far outside"),
        ("detect", "1 .2 .3 -.2 .4", "negative"),
        ("detect", "1 .2 .3 .2 .4 .9", "6 numbers"),
        ("segment", LINE, "must be a class and a polygon"),
        ("pose", LINE, "must be a class, a box and keypoints"),
        ("obb", LINE, "must be a class and 4 corners"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, task, text, message):
    with pytest.raises(td.ArgumentError, match=f"a.txt, line 2: .*{message}"):
        load(yolo(tmp_path, "\n" + text), task, NAMES)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        (STANDARD | {"data.yaml": CONFIG.replace("guide", "hot")}, ".", "data.yaml, line 4: class 1 is 'hot dog'"),
        (STANDARD | {"data.yaml": "names: [cat, guide dog, x]"}, "images/val", "line 1: class 2 .* only 2"),
        (STANDARD | {"labels/val/classes.txt": "guide dog\ncat"}, ".", "classes.txt, line 1"),
        (STANDARD | {"data.yaml": "\nval: gone"}, ".", "line 2: there is no .*gone"),
        (STANDARD | {"data.yaml": "val: [a"}, ".", "line 1: it isn't YAML"),
        (STANDARD | {"data.yaml": ""}, "data.yaml", "no val or test"),
        (STANDARD | {"a.yaml": CONFIG, "b.yaml": CONFIG}, ".", "give the one to score"),
        (STANDARD | {"labels/val/a.txt": ""}, ".", "hold no objects"),
        (STANDARD, "images/train", "no image of .* has labels"),
        (STANDARD, "labels", "there are no images"),
        (STANDARD, "gone", "there is no .*gone"),
        ({"a.json": []}, "a.json", "neither"),
        ({"a.json": "{\n,"}, ".", "line 2: it isn't JSON"),
        ({"a.json": coco()}, ".", r"images\[0\]: there is no a.jpg"),
        ({"a.jpg": None, "a.json": coco(category_id=0)}, ".", "no class 'pets'"),
        ({"a.jpg": None, "a.json": coco(category_id=1)}, ".", r"annotations\[0\]: there is no category 1"),
        ({"a.jpg": None, "a.json": coco(bbox=[1, 2, 3])}, ".", r"annotations\[0\]: its bbox"),
    ],
)
def test_a_wrong_set_is_refused(tmp_path, files, given, message):
    with pytest.raises(td.ArgumentError, match=message):
        load(make(tmp_path, files) / given, "detect", NAMES)


@pytest.mark.parametrize("task", ["segment", "obb", "pose", "semantic", "embed"])
def test_a_task_that_the_labels_cant_score_is_refused(tmp_path, task):
    make(tmp_path, {"a.jpg": None, "a.json": coco(segmentation=[])})
    with pytest.raises(td.ArgumentError, match="its segmentation must|has no 'keypoints'|can't be scored"):
        load(tmp_path, task, NAMES)


def test_a_missing_package_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(td.Error, match="pip install pycocotools"):
        load(tmp_path, "detect", NAMES)


def test_what_is_left_out_is_reported(tmp_path):
    extra = {"images/val/b.jpg": "damaged", "labels/val/b.txt": LINE, "labels/val/c.txt": LINE}
    labelled = load(make(yolo(tmp_path), extra), "detect", NAMES)
    a, b = labelled.pictures
    scores = labelled.score([result(a)])
    assert (scores.metrics, scores.pictures, scores.unread) == (PERFECT, 1, [b])
    assert f"1 of 2 images couldn't be read, and are left out: {b}" in str(scores)
    assert "label files with no image in the set are left out: 1" in str(scores)
    for results, message in ([], "none of the 2 images"), ([result(a)] * 2, "has two results"):
        with pytest.raises(td.ArgumentError, match=message):
            labelled.score(results)


def test_no_picture_is_kept(tmp_path):
    labelled = load(make(yolo(tmp_path), {f"images/val/{i}.jpg": None for i in range(5)}), "detect", NAMES)
    images = []

    def results():
        for picture in labelled.pictures:
            assert sum(image() is not None for image in images) <= 1
            images.append(weakref.ref((found := result(picture)).image))
            yield found

    assert labelled.score(results()).pictures == 6


SIX = ("ant", "Big Bee", "cow", "doe", "eel", "fox")


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["ant", "big_bee", "fox"], SIX),
        (["val/ant", "val/Big Bee", "val/fox"], SIX),
        (["0", "01", "5"], SIX),
        (["9", "8", "4"], "987654"),
        (["test/x", "test/y", "test/z", "test/y1", "test/y2", "test/y3"], "012345"),
        ([f"n0144076{digit}" for digit in "015234"], SIX),
    ],
)
def test_classes(tmp_path, folders, names):
    """The ranking is always 0 to 5, and the pictures are of the classes 0, 0, 1 and 5."""
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
    make(tmp_path, {f"{folders[index]}/{number}.png": None for number, index in enumerate([0, 0, 1, 2])})
    labelled = load(tmp_path, "classify", list(names))
    scores = labelled.score(result(picture, [BOX] * 5, range(5), "classify") for picture in labelled.pictures)
    assert scores.metrics == {"top-1": 0.5, "top-5": 0.75}
    rows = [(each.label, each.labelled, *each.metrics.values()) for each in scores.classes]
    assert rows == [(0, 2, 1, 1), (1, 1, 0, 1), (5, 1, 0, 0)]


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        ("yak/a.png", "no class 'yak'"),
        ("7/a.png", "from 0 to 6"),
        ("n01440764/a.png", "1 folders for 7 classes"),
        ("ant/a.png", r"classes \[0, 6\] are all called 'ant'"),
        ("a.png", "no class folders"),
    ],
)
def test_folders_that_arent_the_models_classes_are_refused(tmp_path, picture, message):
    with pytest.raises(td.ArgumentError, match=message):
        load(make(tmp_path, {picture: None}), "classify", (*SIX, "ant"))


def test_of_many_classes_the_worst_are_shown(tmp_path):
    make(tmp_path, {f"{label}/a.png": "" for label in range(101)} | {"loose.png": ""})
    labelled = load(tmp_path, "classify", [f"c{label}" for label in range(101)])
    guesses = {picture: int(Path(picture).parent.name) % 100 for picture in labelled.pictures}
    lines = str(labelled.score(result(p, [BOX] * 5, label, "classify") for p, label in guesses.items())).splitlines()
    assert (len(lines), lines[3].split()) == (15, ["c100", "1", "0.0000", "0.0000"])
    assert "outside the class folders are left out: 1" in lines[13]
