"""RetinaFace, ArcFace and the alignment between them, against facexlib where it is installed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
import zoo
from tests.zoo.references import PHOTOS, task_for
from tests.zoo.seeded import check, images, seed
from zoo.command import main
from zoo.results.faces import TEMPLATE, aligned

SMALL, BATCH = "retinaface_mobilenet", td.Dim("batch", 1, 2, 4)
PHOTO = np.asarray(Image.open(PHOTOS[2]).resize((101, 75)))
LANDMARKS = np.stack([TEMPLATE.real, TEMPLATE.imag], 1).astype(np.float32)


def reference(name):
    """facexlib's model, unseeded. Its `init_*` functions would download weights."""
    facexlib = pytest.importorskip("facexlib")
    if name.startswith("arcface"):
        mode = name.removeprefix("arcface_").rstrip("0123456789")
        return facexlib.recognition.Backbone(int(name.rpartition(mode)[2]), 0.6, mode).eval()
    return facexlib.detection.RetinaFace("mobile0.25" if name == SMALL else "resnet50", device="cpu")


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")
@pytest.mark.parametrize(("name", "gpu_limit"), [(SMALL, 1.1e-2), ("retinaface_resnet50", 2.6e-3)])
def test_retinaface_matches_facexlib_at_odd_sizes(name, gpu_limit, runner, record_property):
    x = 50 * images(2, 45, 70)
    theirs = seed(reference(name), x)
    from facexlib.detection import retinaface_utils as utils

    state = {f"module.{key}": value for key, value in theirs.state_dict().items()} | {"module.body.fc.bias": x[0, 0, 0]}
    shape = BATCH, 3, td.Dim("height", 16, 48, 96), td.Dim("width", 16, 64, 96)
    found = runner(td.trace(zoo.load(name, state, nms=False), td.Input("image", shape)))(x)
    offsets, scores, points = theirs(torch.tensor(x).flip(1))
    priors, size = utils.PriorBox(theirs.cfg, (45, 70)).forward()[None], torch.tensor([70, 45])
    # Less the priors' own boxes and centres, which would hide an error in the offsets.
    for key, decode, raw in ("boxes", utils.batched_decode, offsets), ("keypoints", utils.batched_decode_landm, points):
        expected, still = (decode(v, priors, [0.1, 0.2]).unflatten(2, (-1, 2)) * size for v in (raw, 0 * raw))
        check(found[key].reshape(still.shape) - still.numpy(), expected - still, runner, record_property, gpu_limit)
    check(found["scores"], scores[..., 1], runner, record_property, gpu_limit)


def test_arcface_matches_facexlib(runner, record_property):
    x = images(2, 112, 112)
    theirs = seed(reference("arcface_ir_se50"), x)
    run = runner(td.trace(zoo.load("arcface_ir_se50", theirs.state_dict()), td.Input("image", (BATCH, 3, 112, 112))))
    check(run(x), theirs(torch.tensor(x)), runner, record_property, gpu_limit=2.3e-3)


@pytest.mark.parametrize("name", ["arcface_ir100", "arcface_ir_se152"])
def test_other_depths_have_facexlibs_keys(name):
    pytest.importorskip("facexlib")  # outside of the meta device
    with torch.device("meta"):
        models = reference(name), zoo.create(name)
    theirs, ours = ({key: tuple(value.shape) for key, value in model.state_dict().items()} for model in models)
    assert ours == theirs


@pytest.mark.parametrize("options", [{}, {"plain": True, "uint8": True}])
def test_detections_equal_facexlibs(options, tmp_path):
    theirs = seed(reference(SMALL), np.float32(PHOTO.transpose(2, 0, 1)[None]) - 115)
    torch.save(theirs.state_dict(), weights := tmp_path / "faces.pth")
    expected = theirs.detect_faces(Image.fromarray(PHOTO))
    result = zoo.build(SMALL, weights, size=PHOTO.shape[:2], precision="fp32", simulate=True, **options)(PHOTO)
    assert result.labels == ["face"] * len(expected) and len(result) > 5
    assert result.keypoints.min() < 0  # unlike boxes, they aren't clipped
    np.testing.assert_allclose(result.boxes, expected[:, :4].clip(0, result.size * 2), atol=0.01)
    np.testing.assert_allclose(result.scores, expected[:, 4], atol=1e-4)
    np.testing.assert_allclose(result.keypoints.reshape(-1, 10), expected[:, 5:], atol=0.01)


@pytest.mark.gpu
def test_the_engine_finds_facexlibs_faces(tmp_path):
    theirs = seed(reference("retinaface_resnet50"), np.float32(PHOTO.transpose(2, 0, 1)[None]) - 115)
    torch.save(theirs.state_dict(), weights := tmp_path / "faces.pth")
    expected = theirs.detect_faces(Image.fromarray(PHOTO))[:, 5:]
    predictor = zoo.build("retinaface_resnet50", weights, size=PHOTO.shape[:2], batch="1:2:4", precision="fp32")
    for result in predictor.map([PHOTO] * 3):
        near = np.abs(result.keypoints.reshape(-1, 1, 10) - expected).max(2) < 1
        assert min(near.any(0).mean(), near.any(1).mean()) >= 0.9 and len(result) > 5  # TF32 may tip a close call


def test_alignment_equals_facexlibs():
    theirs = pytest.importorskip("facexlib.detection.align_trans")
    template, photo = theirs.get_reference_facial_points(default_square=True), np.asarray(Image.open(PHOTOS[2]))
    points = (LANDMARKS + np.random.default_rng(0).normal(0, 3, (3, 5, 2))) @ [[1.1, 0.3], [-0.3, 1.1]] + 50
    expected = [theirs.warp_and_crop_face(photo, each, template, (112, 112)) for each in points]
    error = np.abs(np.int16(aligned(zoo.Result("pose", "photo", photo, keypoints=points))) - expected)
    assert error.mean() < 0.7 and error.max() < 6  # Pillow rounds down, and OpenCV steps by 1/32 of a pixel


def test_alignment_undoes_a_turn_and_fills_with_black():
    face = np.asarray(Image.open(PHOTOS[2]).resize((112, 112)))
    turned = np.stack([LANDMARKS[:, 1], 111 - LANDMARKS[:, 0], np.ones(5)], 1)  # with scores, as YOLO gives them
    upright, outside = zoo.Result(
        "pose", "", np.rot90(face), keypoints=np.stack([turned, turned + 500])
    ).aligned_faces()
    assert np.abs(np.int16(upright) - face).max() <= 1 and not outside.any()


@pytest.mark.parametrize(
    ("image", "points", "message"),
    [(PHOTO, None, "has none"), (PHOTO, np.zeros((0, 17, 3)), "has 17"), (None, LANDMARKS[None], "no image")],
)
def test_alignment_refuses(image, points, message):
    with pytest.raises(td.ArgumentError, match=message):
        aligned(zoo.Result("pose", "photo", image, keypoints=points))


def test_detector_command_and_its_saved_plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = "--random-weights --size=64x80 --threshold=0.1 --max-detections=3 --uint8 --build --verify"
    assert main([SMALL, *options.split()]) == 0
    notes = td.load(f"{SMALL}.plan").notes["zoo"]
    assert (notes["settings"]["precision"], notes["model"]["names"]) == ("fp16", ["face"])
    assert zoo.Predictor(f"{SMALL}.plan").task == "pose"
    assert main([SMALL, "--run", PHOTOS[2], "--format=json"]) == 0
    assert capsys.readouterr().out.count("face at") == 3 and Path(f"astronaut.{SMALL}.jpg").exists()
    (record,) = json.loads(Path(f"{SMALL}.json").read_text())
    assert np.shape([face["keypoints"] for face in record["objects"]]) == (3, 5, 2)


def test_evaluating_asks_for_no_runner_up_classes():
    task = task_for(SMALL, "--iou=0.5")
    task.args.multi_label = True
    assert zoo.create(SMALL, **task.options()).selection.iou_threshold == 0.5


def test_encoder_command_compares_faces_and_notes_other_pictures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(zoo.arcface.STAGES, 50, (1, 1, 1, 1))  # for speed
    Image.fromarray(PHOTO).resize((112, 112)).save("face.png")
    options = "--random-weights --batch=2 --uint8 --build --verify --format=json --run face.png"
    assert main(["arcface_ir_se50", *options.split(), PHOTOS[2]]) == 0
    printed = capsys.readouterr().out
    assert "Cosine similarity" in printed and printed.count("expects aligned faces") == 1
    vectors = [record["embedding"] for record in json.loads(Path("arcface_ir_se50.json").read_text())]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    nobody = aligned(zoo.Result("pose", "photo", PHOTO, keypoints=np.zeros((0, 5, 2))))
    assert list(zoo.Predictor("arcface_ir_se50.plan").map(nobody)) == []


def test_encoder_takes_its_own_size_without_a_note_and_refuses_others(capsys):
    task_for("arcface_ir50").sample(np.zeros((112, 112, 3), np.uint8))
    assert not capsys.readouterr().out
    with pytest.raises(td.ArgumentError, match="only --size 112"):
        task_for("arcface_ir50", "--size=100").inputs()
