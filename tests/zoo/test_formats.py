"""The files that results are written to."""

import json
import sys
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

import trtdsl as td
from zoo.media.pictures import identity
from zoo.results import MaskCrop, Result, masks
from zoo.results.formats import FORMATS, as_dict, check, writer

CAT = Result(
    "detect",
    "photos/a.jpg",
    np.zeros((50, 100, 3), np.uint8),
    names=("dog", "猫"),
    classes=np.int32([1]),
    scores=np.float32([0.9]),
    boxes=np.float32([[10, 5, 30, 25]]),
)
NOTHING = replace(CAT, source="none.jpg", classes=CAT.classes[:0], scores=CAT.scores[:0], boxes=CAT.boxes[:0])
POSE = replace(CAT, task="pose", keypoints=np.float32([[[20, 10, 0.75]]]))
TURNED = replace(CAT, task="obb", oriented_boxes=np.float32([[20, 15, 20, 10, np.pi / 2]]))
PIXELS = np.ones((20, 20), bool)
PIXELS[4:8, 4:8] = PIXELS[:, 12:15] = False  # two parts, one with a hole
MASKED = replace(CAT, task="segment", mask_crops=[MaskCrop(10, 5, PIXELS)])
BOX_LINE = "1 0.200000 0.300000 0.200000 0.400000"


def write(format, folder, *results, protected=()):
    with writer(format, folder, "m", protected) as out:
        for result in results:
            out.write(result)
    (path,) = out.paths
    if path.is_dir():
        return {file.relative_to(path).as_posix(): file.read_text() for file in path.rglob("*.txt")}
    return json.loads(path.read_bytes())


def expanded(rle):
    return (np.arange(len(rle["counts"])) % 2).repeat(rle["counts"]).reshape(rle["size"], order="F")


def test_json_has_a_line_for_each_result(tmp_path):
    first, second = write("json", tmp_path / "new", replace(CAT, frame=0, time=0.0), NOTHING)
    found = {"class": 1, "name": "猫", "score": 0.9, "box": [10, 5, 30, 25]}
    about = {"task": "detect", "source": "photos/a.jpg", "frame": 0, "time": 0, "width": 100, "height": 50}
    assert (first, second["objects"]) == (about | {"objects": [found]}, [])
    lines = (tmp_path / "new/m.json").read_text("utf-8").splitlines()
    assert len(lines) == 4 and "猫" in lines[1]


def test_json_holds_every_task():
    assert as_dict(POSE)["objects"][0]["keypoints"] == [[20, 10, 0.75]]
    assert as_dict(TURNED)["objects"][0]["corners"] == [[25, 5], [25, 25], [15, 25], [15, 5]]
    assert np.array_equal(expanded(as_dict(MASKED)["objects"][0]["mask"]), MASKED.masks[0])
    assert as_dict(replace(CAT, task="classify", boxes=None))["classes"] == [{"class": 1, "name": "猫", "score": 0.9}]
    regions = as_dict(replace(NOTHING, task="semantic", class_map=MASKED.masks[0].astype(np.uint8)))["classes"]
    assert [(region["name"], region["pixels"]) for region in regions] == [("dog", 4676), ("猫", 324)]
    assert np.array_equal(expanded(regions[0]["mask"]), ~MASKED.masks[0])


@pytest.mark.parametrize("text", ["007", 'a "b"\n\\ c', "\udcff.jpg"])
def test_text_stays_text(tmp_path, text):
    result = Result("embed", text, embedding=np.float32([0.5, -0.25]))
    assert write("json", tmp_path, result) == [{"task": "embed", "source": text, "embedding": [0.5, -0.25]}]


def test_run_lengths_are_those_of_pycocotools():
    reference = pytest.importorskip("pycocotools.mask", reason="the reference is pycocotools")
    random = np.random.default_rng(0)
    for left, top, shape, density in [(0, 0, (5, 7), 1), (0, 0, (5, 7), 0.6), (3, 2, (3, 4), 0.7), (2, 2, (0, 0), 0)]:
        crop = MaskCrop(left, top, random.random(shape) < density)
        (whole,) = Result("segment", "", np.zeros((5, 7, 3)), mask_crops=[crop]).masks
        expected = reference.encode(np.asfortranarray(whole, np.uint8))
        assert masks.compressed(crop, (7, 5)) == {"size": [5, 7], "counts": expected["counts"].decode()}


def test_pycocotools_loads_the_coco_file(tmp_path):
    truth = pytest.importorskip("pycocotools.coco", reason="the reader is pycocotools").COCO()
    truth.dataset = {"images": [{"id": 42, "width": 100, "height": 50}], "categories": []}
    truth.createIndex()
    write("coco", tmp_path, NOTHING, replace(MASKED, source="000042.jpg"), NOTHING)
    loaded = truth.loadRes(str(tmp_path / "m.coco.json"))
    (entry,) = loaded.anns.values()
    assert (entry["image_id"], entry["category_id"], entry["bbox"], entry["score"]) == (42, 2, [10, 5, 20, 20], 0.9)
    assert np.array_equal(loaded.annToMask(entry), MASKED.masks[0])


def test_coco_keypoints_corners_and_categories(tmp_path):
    ids = files("zoo").joinpath("tasks/labels/coco.txt").read_text().splitlines()
    eighty = replace(CAT, names=[name for name in ids if name != "N/A"], classes=np.int32([79]))
    unscored = replace(POSE, keypoints=POSE.keypoints[..., :2])
    entries = write("coco", tmp_path, POSE, unscored, TURNED, eighty, replace(CAT, names=ids, classes=np.int32([17])))
    assert [entry["keypoints"] for entry in entries[:2]] == [[20, 10, 0.75], [20, 10, 1]]
    assert entries[2]["segmentation"] == [[25, 5, 25, 25, 15, 25, 15, 5]]
    assert [entry["category_id"] for entry in entries] == [2, 2, 2, 90, 17]


def test_no_two_inputs_share_a_name(tmp_path):
    sources = [("x/7.jpg", None), ("x/007.png", None), ("y/7.jpg", None), ("z/y/7.jpg", None)]
    sources += [("x/v.mp4", 0), ("x/v.mp4", 1), ("y/V.mp4", 0)]
    results = [replace(CAT, source=source, frame=frame) for source, frame in sources]
    later = ["y~7.jpg", "y~7.jpg~2", "v/000000", "v/000001", "y~V.mp4/000000"]
    assert [entry["image_id"] for entry in write("coco", tmp_path, *results)] == [7, "x~007.png", *later]
    assert set(write("yolo", tmp_path, *results)) == {f"{name}.txt" for name in ["7", "007", *later]}


def test_yolo_lines(tmp_path):
    assert write("yolo", tmp_path, CAT, NOTHING, replace(POSE, source="p"), replace(TURNED, source="t")) == {
        "a.txt": f"{BOX_LINE} 0.90000\n",
        "none.txt": "",
        "p.txt": f"{BOX_LINE} 0.200000 0.200000 0.750000 0.90000\n",
        "t.txt": "1 0.250000 0.100000 0.250000 0.500000 0.150000 0.500000 0.150000 0.100000 0.90000\n",
    }


def test_a_polygon_keeps_parts_and_holes(tmp_path):
    pytest.importorskip("contourpy", reason="polygons need contourpy")
    reference = pytest.importorskip("pycocotools.mask", reason="pycocotools fills the polygon")
    points = np.float64(write("yolo", tmp_path, MASKED)["a.txt"].split()[1:-1]).reshape(-1, 2) * (100, 50)
    assert len(points) < 32
    assert np.array_equal(reference.decode(reference.frPyObjects([points.ravel()], 50, 100)[0]), MASKED.masks[0])
    assert write("yolo", tmp_path, replace(MASKED, mask_crops=[MaskCrop(0, 0, PIXELS & False)])) == {"a.txt": ""}


@pytest.mark.parametrize("format", ["json", "coco"])
def test_the_file_is_valid_whenever_the_run_stops(tmp_path, format):
    with pytest.raises(td.ArgumentError, match="NaN"), writer(format, tmp_path, "m") as out:
        out.write(CAT)
        assert len(json.loads(out.paths[0].read_bytes())) == 1
        out.write(replace(CAT, scores=np.float32([np.nan])))
    with pytest.raises(KeyboardInterrupt), writer(format, tmp_path, "m"):
        raise KeyboardInterrupt
    assert len(json.loads(out.paths[0].read_bytes())) == 1
    assert write(format, tmp_path) == []
    assert len(write(format, tmp_path, CAT)) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_an_earlier_run_is_replaced_unless_it_is_protected(tmp_path, format):
    write(format, tmp_path, POSE, TURNED)
    last = write(format, tmp_path, CAT, CAT)
    assert last == write(format, tmp_path / "fresh", CAT, CAT)
    with pytest.raises(td.ArgumentError, match="is an input"):
        write(format, tmp_path, POSE, protected={identity(path) for path in tmp_path.rglob("*")})


@pytest.mark.parametrize(
    ("format", "name", "content"),
    [
        ("json", "m.json", '{"epochs": 3}'),
        ("json", "m.json", '[\n{"image_id": 1}\n]\n'),
        ("coco", "m.coco.json", '{"images": [], "annotations": []}'),
        ("yolo", "m.labels/a.txt", f"{BOX_LINE}\n"),
        ("yolo", "m.labels/a.txt", f"{BOX_LINE} 0.500000 0.500000 2.000000\n"),
        ("yolo", "m.labels/other.txt", f"{BOX_LINE}\n"),
        ("yolo", "m.labels", "notes"),
    ],
)
def test_a_users_file_is_kept(tmp_path, format, name, content):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(content)
    with pytest.raises(td.ArgumentError, match="choose another --save-to"):
        write(format, tmp_path, CAT)
    assert path.read_text() == content


def test_a_format_is_checked_against_the_task_and_the_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    monkeypatch.setitem(sys.modules, "contourpy", None)
    for format, task in [("json", "segment"), ("json", "embed"), ("coco", "pose"), ("yolo", "obb")]:
        check(format, task)
    for format, task, message in [
        ("coco", "classify", "use --format json"),
        ("yolo", "semantic", "use --format json"),
        ("coco", "segment", "pip install pycocotools"),
        ("yolo", "segment", "pip install contourpy"),
        ("csv", "detect", "json, coco, yolo"),
    ]:
        with pytest.raises(td.ArgumentError, match=message):
            check(format, task)
