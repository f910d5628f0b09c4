"""DBNet and CRNN, and what goes before and after them, against docTR."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.numpy import save_file

import trtdsl as td
import zoo
from tests.zoo.references import PHOTOS
from tests.zoo.seeded import check, images, seed
from zoo.command import arguments, main, stamps
from zoo.models import crnn, dbnet
from zoo.tasks import task_of

FINDER, READER = "db_mobilenet_v3_large", "crnn_mobilenet_v3_small"


class Reference(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        logits = self.model(x)["logits"]
        return logits.sigmoid() if logits.ndim == 4 else logits


def reference(name, **options):
    """docTR's model, returning what the zoo's does. `zoo.load(name, model.state_dict())` loads it."""
    make = getattr(pytest.importorskip("doctr.models"), name)
    return Reference(make(pretrained=False, pretrained_backbone=False, exportable=True, **options)).eval()


def task(name, *options):
    return task_of(name, arguments.parser(name).parse_args(options))


def decoded(task, outputs, width, height):
    task.decode(sample := task.sample(np.zeros((height, width), np.uint8)), outputs)
    return sample.result


def chances(boxes, width, height):
    """A map with a core for each oriented box, which fades from left to right."""
    page = Image.new("F", (width, height), 0.02)
    for corners in zoo.Result("obb", "", oriented_boxes=np.float32(boxes)).corners:
        ImageDraw.Draw(page).polygon(corners.round().ravel().tolist(), 1)
    return np.asarray(page) * np.linspace(0.95, 0.5, width, dtype=np.float32)


def weights(name, file, **options):
    model = zoo.create(name, **options).init_random()
    save_file({key: tensor.numpy() for key, tensor in model.state_dict().items()}, file)
    return str(file)


@pytest.mark.parametrize("name", ["db_resnet34", READER])
def test_matches_doctr(name, runner, record_property):
    finds = name in dbnet.MODELS
    x = images(2, 64, 96) if finds else images(2, 32, 48)
    theirs = seed(reference(name), x, gated="mobilenet" in name)
    height = td.Dim("height", 32, 64, 96) if finds else 32
    shape = td.Dim("batch", 1, 2, 4), 3, height, td.Dim("width", 32, 64, 128)
    run = runner(td.trace(zoo.load(name, theirs.state_dict()), td.Input("image", shape)))
    check(run(x), theirs(torch.tensor(x)), runner, record_property, gpu_limit=1.2e-3 if finds else 9e-3)


@pytest.mark.parametrize("name", [*dbnet.MODELS, *crnn.MODELS])
def test_has_doctrs_layers_and_preprocessing(name):
    theirs = reference(name).model
    ours, usual = zoo.load(name, theirs.state_dict()), task(name)  # which holds it to the keys and shapes
    for path, layer in ours.named_modules():
        for field in filter(vars(layer).get, ["eps", "stride", "kernel_size"]):
            assert np.all(np.equal(getattr(layer, field), getattr(theirs.get_submodule(path), field))), path
    assert getattr(ours, "taps", ()) == tuple(getattr(theirs.feat_extractor, "return_layers", ()))
    assert theirs.cfg.get("vocab", crnn.FRENCH) == crnn.FRENCH

    models = pytest.importorskip("doctr.models")
    predictor = (models.detection_predictor if name in dbnet.MODELS else models.recognition_predictor)(theirs)
    for size in (301, 77), (90, 203):
        picture = np.array(Image.open(PHOTOS[1]).resize(size))
        difference = usual.sample(picture).arrays[0] - predictor.pre_processor([picture])[0][0].numpy()
        assert abs(difference).max() < 1.1 / 255 / 0.264


@pytest.mark.parametrize("degrees", [0, 4, -20, 65])
def test_boxes_match_doctrs(degrees):
    processor = pytest.importorskip("doctr.models.detection.differentiable_binarization.base").DBPostProcessor
    grid = [
        (x, y, 20 + x / 12, 5 + y / 60, np.radians(degrees)) for x in range(40, 500, 72) for y in range(40, 500, 72)
    ]
    page = chances(grid, 512, 512)
    page[471:474, 471:474] = page[0, :40] = 0  # a hole
    page[:2, 100:130] = page[76, 20:200] = page[290:292, 4:6] = 0.9  # too thin to count
    result = decoded(task(FINDER, "--size=512"), page[None], 1024, 1024)
    expected = processor(assume_straight_pages=False)(page[None, ..., None])[0][0]
    assert len(result) == len(expected) == len(grid)
    for *corners, (_, score) in expected:
        distances = abs(result.corners[:, :, None] / 2 - 512 * np.array(corners)).max(3).min(2).max(1)
        assert distances.min() < 3  # docTR cuts corners to whole pixels, and puts a pixel at its top left
        assert result.scores[distances.argmin()] == pytest.approx(score, abs=1e-5)
    if not degrees:
        straight = processor()(page[None, ..., None])[0][0][:, None, :4]
        assert abs(result.boxes / 2 - 512 * straight).max(2).min(1).max() < 2.5


@pytest.mark.parametrize("degrees", [0, 30, -70])
def test_boxes_run_along_the_text_in_the_pictures_pixels(degrees):
    angle = np.radians(degrees)
    page = chances([(60, 128, 80, 8, angle), (160, 128, 8, 20, angle), (128, 20, 30, 8, 0)], 256, 256)
    result = decoded(task(FINDER, "--size=256"), page[None], 1024, 512)  # the last box is in the padding
    assert result.labels == ["text", "text"]
    assert result.oriented_boxes[:, :2] == pytest.approx(np.array([[242, 258], [642, 258]]), abs=2)
    assert result.oriented_boxes[:, 2:4] == pytest.approx(np.array([[369, 81], [71, 119]]), abs=6)
    assert result.oriented_boxes[:, 4] == pytest.approx(angle, abs=0.06)
    both = decoded(task(FINDER, "--size=256", "--threshold=0.75"), np.stack([0 * page, page]), 1024, 512)
    assert both.labels == ["class 1"]


def test_pages_that_are_blank_solid_or_full_of_words():
    grid = [(x, y, 40, 8, 0.1) for x in range(30, 1000, 52) for y in range(15, 1010, 20)]
    finder = task(FINDER)
    assert len(decoded(finder, chances(grid, 1024, 1024)[None], 32, 32)) == len(grid) == 950
    assert decoded(finder, np.zeros((1, 1024, 1024), np.float32), 32, 32).crops() == []
    assert decoded(finder, np.ones((1, 1024, 1024), np.float32), 32, 32).boxes.tolist() == [[0, 0, 32, 32]]


def test_decoding_matches_doctrs():
    processor = pytest.importorskip("doctr.models.recognition.crnn.pytorch").CTCPostProcessor(crnn.FRENCH)
    logits = np.random.default_rng(0).normal(0, 3, (8, 32, 127)).astype(np.float32)
    logits[..., [5, 125, 126]] += 8  # for repeats and blanks
    for row, (text, score) in zip(logits, processor(torch.tensor(logits))):
        result = decoded(task(READER), row, 128, 32)
        assert (result.text, *result.scores) == (text, pytest.approx(score, abs=1e-6))


@pytest.mark.parametrize("content", ["a #\n", "a\r\n \r\n#\r\n"])
def test_an_alphabet_may_hold_a_space(content, tmp_path):
    (file := tmp_path / "alphabet.txt").write_bytes(content.encode())
    logits = 9 * np.eye(4)[[0, 0, 3, 0, 1, 2, 2, 3]]
    assert decoded(task(READER, f"--labels={file}"), logits, 128, 32).text == "aa #"


def test_a_guessed_alphabet_and_a_shrunk_line_are_noted(capsys):
    assert decoded(task(READER), np.eye(127)[[10, 125]], 300, 32).text == "aÇ"
    notes = capsys.readouterr().out
    assert "docTR's French" in notes and "--size 32x128:128:512" in notes
    assert task(READER, "--size=32x128:128:512").placement(300, 32).size == (384, 32)
    assert not capsys.readouterr().out


def test_the_alphabet_comes_from_the_files_or_is_asked_for(tmp_path):
    file = weights(READER, tmp_path / "model.safetensors", num_classes=4, rnn_units=8, height=64)
    config = {"arch": READER, "vocab": "ab", "input_shape": [3, 64, 96], "mean": [0.5] * 3, "std": [1] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))  # another model's
    for options, message in [
        ({}, "which 3 characters"), ({"labels": list("abcd")}, "4 characters, but the model has 3"),
        ({"labels": ["a", "bc", "d"]}, "'bc' isn't one"), ({"size": 128}, "height of 64"),
    ]:  # fmt: skip
        with pytest.raises(td.ArgumentError, match=message):
            zoo.build(READER, file, **options)
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab": "ab "}))
    model = zoo.load(READER, file)
    assert tmp_path / "config.json" in stamps.weight_files(Path(file))  # so a change to it outdates a saved engine
    assert (model.names, model.preprocessing.size, model.preprocessing.mean) == (list("ab "), "64x96", (0.5,) * 3)
    file = weights(READER, tmp_path / "crnn-9762b0b0.safetensors", num_classes=124)
    assert zoo.load(READER, file).names == list(crnn.OLD_FRENCH) and len(crnn.OLD_FRENCH) == 123


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("alphabet.txt").write_text("x y")
    finder = [FINDER, "--weights", weights(FINDER, "db.safetensors", width=16), "--size=64"]
    reader = [READER, "--weights", weights(READER, "crnn.safetensors", num_classes=4), "--labels=alphabet.txt"]
    for command, field in (finder, "objects"), ([*reader, "--size=32x32"], "text"):
        assert main([*command, "--build", "--verify", "--uint8", "--format=json", "--run", PHOTOS[1]]) == 0
        assert f'"{field}"' in next(Path().glob(f"{command[0]}.json*")).read_text()
    assert td.load(f"{READER}.plan").notes["zoo"]["model"]["names"] == list("x y")
    assert zoo.Predictor(f"{FINDER}.plan", threshold=0.5).task == "obb"
    for command, message in (finder + ["--iou=0.5"], "no use"), (finder + ["--size=100"], "multiples of 32"):
        assert main([*command, "--build"]) and message in capsys.readouterr().err


def test_a_pages_crops_are_read(tmp_path):
    page = chances([(30, 20, 30, 5, 0.2), (30, 45, 12, 5, 0.2)], 64, 64)
    crops = decoded(task(FINDER, "--size=64"), page[None], 128, 128).crops()
    file = weights(READER, tmp_path / "crnn.safetensors", num_classes=3, rnn_units=8)
    reader = zoo.build(READER, file, labels=["a", "b"], batch=2, size=(32, 64), simulate=True)
    assert [set(word.text) <= {"a", "b"} for word in reader.map(crops)] == [True, True]
