"""--run on folders and video, its files, and --evaluate."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

import trtdsl as td
import zoo
from tests.zoo import yolos
from tests.zoo.references import DATA, PHOTOS, task_for
from zoo.command import main
from zoo.media import video

pytestmark = pytest.mark.usefixtures("in_a_folder")
PICTURE = np.asarray(Image.open(PHOTOS[0]).resize((96, 64)))


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    Image.fromarray(PICTURE).save("photos/a.png")
    Image.fromarray(PICTURE[::-1]).save("photos/more/a.png")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    x = task_for("yolo", "--size=64x96").sample(PICTURE).arrays[0][None]
    model = yolos.make_lively(yolos.untrained("yolov8n"), x)
    model.names = dict(enumerate(["ant", "bee", "wasp"]))
    torch.save({"model": model, "train_args": {"imgsz": [64, 96]}}, path := tmp_path_factory.mktemp("run") / "best.pt")
    return path


@pytest.fixture
def command(capsys, weights):
    def run(line, code=0):
        assert main(line.replace("yolo ", f"yolo --weights {weights} ", 1).split()) == code, capsys.readouterr()
        return capsys.readouterr()

    return run


def write_video(path, count):
    pytest.importorskip("av")
    with video.Writer(path, 25) as writer:
        for number in range(count):
            writer.write(np.roll(PICTURE, 3 * number, 1), number / 25)


def objects(path="yolo.json"):
    return [entry["objects"] for entry in json.loads(Path(path).read_text())]


def test_a_folder_with_a_video_and_a_bad_file(command):
    write_video("photos/clip.mp4", 5)
    Path("photos/bad.jpg").write_text("no image")
    for _ in range(2):  # the second run finds the first's pictures among its inputs
        printed = command("yolo --run photos missing.jpg --save-to photos/out --format json coco yolo", code=1)
        assert all(text in printed.err for text in ("bad.jpg is not an image", "missing.jpg: No such", "2 of 5 inputs"))
        assert "photos/clip.mp4: 5 frames" in printed.out
        written = {"a.yolo.jpg", "a-2.yolo.jpg", "clip.yolo.mp4", "yolo.json", "yolo.coco.json", "yolo.labels"}
        assert {path.name for path in Path("photos/out").iterdir()} == written
    found = objects("photos/out/yolo.json")
    assert len(found) == 7 and {each["name"] for each in found[0]} <= {"ant", "bee", "wasp"}
    assert len(json.loads(Path("photos/out/yolo.coco.json").read_text())) == sum(map(len, found)) > 7
    assert len(Path("photos/out/yolo.labels/a.txt").read_text().splitlines()) == len(found[0])
    with video.Reader("photos/out/clip.yolo.mp4") as reader:
        frames = [frame for frame, _ in reader]
    assert len(frames) == 5 and np.abs(np.int32(frames[0]) - PICTURE).mean() > 10


def test_limits_reach_the_engine_and_a_saved_one_keeps_them(command):
    def counts(options):
        command(f"yolo {options} --run photos/a.png --format json --no-annotate")
        return len(objects()[0])

    assert counts("--iou 0.1") < counts("") and counts("--max-detections 2 --plain --build") == counts("") == 2
    assert not list(Path().glob("*.jpg")) and td.load("yolo.plan").inputs[0].shape == (1, 3, 64, 96)
    assert "another --iou" in command("yolo --plan yolo.plan --iou 0.5 --run photos", code=1).err


def test_memory_does_not_grow_with_a_videos_length(command):
    peaks = []
    for count in 20, 20, 320:
        write_video("clip.mp4", count)
        tracemalloc.start()
        command("mnist --run clip.mp4 --format json --batch 1:16:16")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100 * PICTURE.nbytes


def test_a_detector_scores_its_own_detections_perfectly_and_other_labels_badly(command):
    pytest.importorskip("pycocotools")
    shutil.rmtree("photos/more")
    command("yolo --precision fp32 --run photos --format yolo --max-detections 4 --no-annotate")
    rows = [line.split()[:5] for line in Path("yolo.labels/a.txt").read_text().splitlines()]
    Path("photos/a.txt").write_text("\n".join(map(" ".join, rows)))
    printed = command("yolo --precision fp32 --evaluate photos --build").out
    assert next(line for line in printed.splitlines() if line.startswith("all")).split()[2:] == ["1.0000"] * 2
    assert (
        "lowers mAP" not in printed
        and "threshold 0.25 lowers mAP" in command("yolo --plan yolo.plan --evaluate photos").out
    )
    Path("photos/a.txt").write_text("0 0.5 0.5 0.01 0.01")
    assert "0.0000" in command("yolo --evaluate photos").out


def test_a_classifier_is_scored_by_its_folders(command):
    for name in "7", "1":
        Path("digits", name).mkdir(parents=True)
        shutil.copy(DATA / "digit.pgm", f"digits/{name}")
    printed = command("mnist --evaluate digits").out
    assert next(line for line in printed.splitlines() if line.startswith("all")).split()[1:3] == ["2", "0.5000"]


@pytest.mark.parametrize(
    ("labels", "expected"), [("", ["not class 0", "class 0"]), ("ill", ["not ill", "ill"]), ("no\nyes", ["no", "yes"])]
)
def test_one_logit_is_a_chance_by_itself(command, labels, expected):
    state = {key: value.numpy() for key, value in zoo.create("mnist", num_classes=1).init_random().state_dict().items()}
    save_file(state | {"fc2.weight": 0 * state["fc2.weight"], "fc2.bias": np.float32([-9])}, "one.safetensors")
    predictor = zoo.build("mnist", "one.safetensors", labels=labels.split() or None, simulate=True)
    lines = str(predictor(DATA / "digit.pgm")).splitlines()[1:]
    assert [line.strip() for line in lines] == [f"99.99%  {expected[0]}", f"0.01%  {expected[1]}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yolo --run photos --evaluate photos", "either --run or --evaluate"),
        ("yolo --evaluate nowhere", "no such file or folder"),
        ("yolo --run photos --no-nms", "can't use --no-nms"),
        ("yolo --build --iou 7", "from 0 to 1"),
        ("yolo --build --plain --kernels", "leave out --kernels"),
        ("mnist --run photos --format coco", "use --format json"),
        ("mnist --build --plain", "no use for --plain"),
        ("unet --evaluate photos", "no use for --evaluate"),
        ("mnist --run empty", "holds no images or videos"),
    ],
)
def test_mistakes(command, line, message):
    Path("empty").mkdir()
    assert message in command(line, code=1).err
