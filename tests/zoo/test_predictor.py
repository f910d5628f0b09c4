"""The predictor, against Ultralytics' own, and on every kind of input."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
import zoo
from tests.zoo import yolos
from tests.zoo.references import DATA, PHOTOS, both_ways, real_weights, task_for
from zoo.media import video

FRAMES = [np.asarray(Image.open(path).resize(size)) for path, size in zip(PHOTOS, [(320, 240), (150, 250), (97, 64)])]
MODELS = ["yolov8n", "yolo11n-seg", "yolov8n-pose", "yolo11n-obb"]
HEADS = {
    "yolov8n": {},
    "yolo11n-seg": {"head": "Segment", "arguments": [32, 64]},
    "yolov8n-pose": {"head": "Pose", "arguments": [[17, 3]]},
    "yolo11n-obb": {"head": "OBB", "arguments": [1]},
    "yolo11n-cls": {"head": "Classify"},
    "yolo26n-seg": {"head": "Segment26", "arguments": [32, 64], "end2end": True, "reg_max": 1},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Writes a model as training does. With `fused`, only its end-to-end head is left.

    A `small` one has the same head on a few layers. Through all of a seeded model's, TF32 moves boxes by pixels, in
    torch too, which would hide a fault after the network.
    """
    folder, task = tmp_path_factory.mktemp("checkpoints"), task_for("yolo", "--size=128")
    letterboxed = np.stack([task.sample(frame).arrays[0] for frame in FRAMES])

    def save(name, fused=False, small=False):
        if not (path := folder / f"{name}{'-fused' * fused}{'-small' * small}.pt").exists():
            model = yolos.make_lively(yolos.small(**HEADS[name]) if small else yolos.untrained(name), letterboxed)
            model.names = dict(enumerate(["ant", "bee", "wasp"]))
            if fused:
                for tower in model.model[-1].one2one_cv2:
                    tower[-1].bias += 2  # it predicts distances directly, and seeded ones would invert most boxes
                model.end2end = True
                model.fuse(verbose=False)
            kind = {"seg": "segment", "pose": "pose", "obb": "obb", "cls": "classify"}.get(name.partition("-")[2])
            torch.save({"model": model, "train_args": {"imgsz": 128, "task": kind or "detect"}}, path)
        return path

    return save


def by_ultralytics(path, frame, **options):
    model = yolos.ultralytics("models").YOLO(path)
    options = {"rect": False, "retina_masks": True, "device": "cpu"} | options
    return yolos.run_predictor(model, np.ascontiguousarray(frame[..., ::-1]), **options)[0]


def shapes(result):
    return result.boxes if result.oriented_boxes is None else result.oriented_boxes


def pairs(ours, theirs, reach):
    """The rows of the same objects, from each's table of a box, a score and a class."""
    gaps = (np.abs(ours[:, None] - theirs) / [*[reach] * (ours.shape[1] - 2), reach / 100, 0.5]).max(2)
    mine = np.flatnonzero((gaps.min(1) < 1) & (gaps.argmin(0)[gaps.argmin(1)] == np.arange(len(ours))))
    return mine, gaps.argmin(1)[mine]


def matched(tables, reach):
    """The share of all pictures' objects that both sides found."""
    total = sum(max(len(ours), len(theirs)) for ours, theirs in tables)
    assert total > 15
    return sum(len(pairs(*both, reach)[0]) for both in tables) / total


def table(result):
    """Keypoints tell apart the objects whose boxes were all clipped to the whole picture."""
    points = [] if result.keypoints is None else [result.keypoints[..., :2].reshape(len(result), -1)]
    return np.column_stack([*points, shapes(result), result.scores, result.classes])


def their_table(result):
    points = [] if result.keypoints is None else [result.keypoints.xy.flatten(1)]
    return np.column_stack([*points, (result.boxes if result.obb is None else result.obb).data])


@both_ways
@pytest.mark.parametrize(("name", "fused"), [*((name, False) for name in MODELS), ("yolo26n-seg", True)])
def test_results_are_ultralytics(name, fused, saved, simulate, record_property):
    path, limits = saved(name, fused, not simulate), {"iou": 0.6, "threshold": 0.5, "max_detections": 200}
    predictor = zoo.build("yolo", path, precision="fp32", batch="1:2:2", simulate=simulate, **limits)
    # On a GPU, TF32 moves the boxes of seeded weights, and may settle a near tie the other way.
    (reach, share), tables = (0.05, 1) if simulate else (2, 0.9), []
    # Unless the padding is whole cells of the prototypes, Ultralytics interpolates masks twice, which blurs them.
    frames = [FRAMES[0], FRAMES[1][:, :125], FRAMES[2][:48, :96]] if "seg" in name else FRAMES
    for frame, result in zip(frames, predictor.map(frames), strict=True):
        theirs = by_ultralytics(path, frame, iou=0.6, conf=limits["threshold"], max_det=200)
        assert (result.task, list(result.names)) == (predictor.task, ["ant", "bee", "wasp"])
        tables.append((table(result), their_table(theirs)))
        mine, its = pairs(*tables[-1], reach)
        if theirs.obb:
            gaps = np.abs(result.corners[mine, :, None] - theirs.obb.xyxyxyxy.numpy()[its, None]).max(3)
            assert np.median(gaps.min(2)) < reach
        if theirs.keypoints:
            assert np.abs(result.keypoints[mine] - theirs.keypoints.data.numpy()[its])[..., 2].max() < reach / 100
        if theirs.masks:
            masks, expected = result.masks[mine], theirs.masks.data.numpy()[its] > 0
            overlaps = (masks & expected).sum((1, 2)) / (masks | expected).sum((1, 2))
            assert np.quantile(overlaps, 1 - share) > (0.99 if simulate else 0.9) and np.median(overlaps) > 0.98
    record_property("matched", found := matched(tables, reach))
    assert found >= share


@both_ways
def test_a_classifier_is_ultralytics(saved, simulate):
    path = saved("yolo11n-cls", small=not simulate)
    predictor = zoo.build("yolo", path, precision="fp32", simulate=simulate)
    for frame in FRAMES:
        result, theirs = predictor(frame), by_ultralytics(path, frame).probs
        assert result.labels[0] == ["ant", "bee", "wasp"][theirs.top1]
        np.testing.assert_allclose(result.scores, theirs.data[result.classes], atol=1e-5 if simulate else 3e-3)


@both_ways
@pytest.mark.parametrize("name", MODELS)
def test_plain_gives_the_defaults_detections(name, saved, simulate):
    options = {"precision": "fp32", "iou": 0.6, "threshold": 0.5, "simulate": simulate}
    usual, plain = (zoo.build("yolo", saved(name), plain=plain, **options) for plain in (False, True))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        both = list(zip(plain.map(FRAMES), usual.map(FRAMES), strict=True))
    # Two engines round apart.
    assert matched([(table(ours), table(theirs)) for ours, theirs in both], 2) >= (1 if simulate else 0.9)
    assert not simulate or all(ours.as_dict() == theirs.as_dict() for ours, theirs in both)


@pytest.mark.parametrize("plain", [False, True])
def test_an_overflow_is_not_taken_for_an_empty_picture(saved, plain):
    predictor = zoo.build("yolo", saved("yolov8n"), size=32, std=[1e-5], plain=plain, simulate=True)
    with pytest.raises(td.Error, match="holds NaN or infinity; try --precision fp32"):
        predictor(FRAMES[0])


def test_plain_warns_where_its_cap_cuts_results_short(saved):
    predictor = zoo.build("yolo", saved("yolov8n"), size=256, plain=True, threshold=0, iou=0.1, simulate=True)
    with pytest.warns(UserWarning, match="more candidates than plain NMS can settle"):
        predictor(FRAMES[0])


@pytest.mark.filterwarnings("ignore:Triton needs a standard")
def test_plain_exports_to_triton_as_the_default_advises(saved, tmp_path):
    with pytest.raises(td.UnsupportedError, match="plain=True"):
        td.export_triton(zoo.build("yolo", saved("yolo11n-seg", small=True)).engine, tmp_path, "yolo")
    engine = zoo.build("yolo", saved("yolo11n-seg", small=True), plain=True, batch="1:2:2").engine
    config = (td.export_triton(engine, tmp_path, "yolo") / "config.pbtxt").read_text()
    assert "max_batch_size: 2" in config and all(f'"{name}"' in config for name in ("boxes", "prototypes", "complete"))
    assert (tmp_path / "yolo/1/model.plan").read_bytes() == engine.serialized.plans[0]


@pytest.fixture(scope="module", params=[True, pytest.param(False, marks=pytest.mark.gpu)], ids=["sim", "gpu"])
def detector(request, saved):
    return zoo.build("yolo", saved("yolov8n"), size=(64, 96), batch=2, threshold=0.4, simulate=request.param)


def same(result, other):
    """The last bit may depend on a picture's row in the batch."""
    return len(result) == len(other) > 0 and np.allclose(table(result), table(other), rtol=1e-6, atol=0)


def test_every_form_of_a_picture_gives_the_same(detector, tmp_path):
    frame = FRAMES[0]
    Image.fromarray(frame).save(tmp_path / "a.png")
    opaque, gray = np.dstack([frame, np.full(frame.shape[:2], 255, np.uint8)]), frame[..., 1]
    reversed_view = np.ascontiguousarray(frame[..., ::-1])[..., ::-1]
    for form in tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(frame), torch.tensor(frame), opaque:
        assert same(detector(form), detector(frame)) and same(*detector.map(form), detector(frame))
    assert same(detector(reversed_view), detector(frame)) and not same(detector(frame[..., ::-1]), detector(frame))
    assert same(detector(gray), detector(np.dstack([gray] * 3)))
    assert [result.source for result in detector.map(np.stack([frame] * 3))] == ["array 0", "array 1", "array 2"]
    assert pickle.loads(pickle.dumps(detector(frame))).labels == detector(frame).labels


def test_a_camera_may_refill_its_array(detector):
    def camera(buffer):
        for frame in FRAMES[0], FRAMES[0][::-1]:
            buffer[:] = frame
            yield buffer

    first, second = detector.map(camera(FRAMES[0].copy()))
    assert same(first, detector(FRAMES[0])) and not same(first, second)


def test_threads_may_share_it(detector):
    alone = [detector(frame) for frame in FRAMES]
    with ThreadPoolExecutor(3) as pool:
        assert all(map(same, pool.map(detector, FRAMES * 3), alone * 3))


def test_folders_and_video_come_in_order_past_a_bad_file(detector, tmp_path):
    pytest.importorskip("av")
    Image.fromarray(FRAMES[1]).save(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_text("no image")
    with video.Writer(tmp_path / "c.mp4", 10) as writer:
        for number in range(3):
            writer.write(np.roll(FRAMES[0], 40 * number, 1), number / 10)
    (tmp_path / "d.mp4").touch()
    Image.fromarray(FRAMES[2]).save(tmp_path / "e.png")
    bad, threads = [], threading.active_count()
    results = list(detector.map([tmp_path, FRAMES[2]], on_error=lambda name, error: bad.append(name[-5:])))
    assert bad == ["b.jpg", "d.mp4"]
    frames = [("c.mp4", number, number / 10) for number in range(3)]
    expected = [("a.png", None, None), *frames, ("e.png", None, None), ("ray 1", None, None)]
    assert [(result.source[-5:], result.frame, result.time) for result in results] == expected
    assert all(same(result, detector(result.image)) for result in results)

    stream = detector.map(tmp_path)
    assert next(stream).source.endswith("a.png")
    with pytest.raises(td.ArgumentError, match="b.jpg is not an image"):
        next(stream)
    next(stream := detector.map(tmp_path / "c.mp4"))
    stream.close()
    assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), r"uint8 \(height, width, 3\).*float32"),
        (np.zeros((3, 8, 8), np.uint8), r"but it is uint8 \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "must be an image"),
        (None, "a NoneType"),
        (DATA, r"predictor.map"),
    ],
)
def test_what_is_no_picture_is_refused(detector, source, message):
    with pytest.raises(td.ArgumentError, match=message):
        detector(source)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: zoo.build("mnist", iou=0.5), "no use for --iou"),
        (lambda path: zoo.build("mnist", conf=0.5), "no option 'conf'"),
        (lambda path: zoo.build("yolo", path, size=100), "multiples of 32"),
        (lambda path: zoo.build("yolo", path, max_detections=0), "from 1 to"),
        (lambda path: zoo.build("yolo", path, labels=["a"], simulate=True), "1 names, but the model 3"),
        (lambda path: zoo.build("mnist", simulate=True).save("never.plan"), "leave simulate=True out"),
        (lambda path: zoo.Predictor(td.build(lambda x: x + 1, td.Input("x", (1,)))), "make it with zoo.build"),
        (lambda path: zoo.Predictor(zoo.build("mnist").engine, threshold=0.5), "no detector"),
        (lambda path: zoo.Predictor(zoo.build("yolo", path, size=32).engine, threshold=0.1), "0.25 to 1"),
    ],
)
def test_mistakes(call, message, saved):
    with pytest.raises(td.Error, match=message):
        call(saved("yolov8n"))


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_saved_engine_is_all_that_it_needs(saved, tmp_path, runs):
    (path := tmp_path / "best.pt").write_bytes(saved("yolo11n-seg").read_bytes())
    built = zoo.build("yolo", path, size=(64, 96), uint8=True, threshold=0.5).save(tmp_path / "best.plan")
    path.unlink()
    loaded = zoo.Predictor(tmp_path / "best.plan", threshold=0.7, bgr=True)
    assert (loaded.task, loaded.engine.inputs[0].shape) == ("segment", (1, 64, 96, 3))
    assert loaded._task.class_names() == ["ant", "bee", "wasp"]
    if not runs:
        return
    result, before = loaded(FRAMES[0][..., ::-1].copy()), built(FRAMES[0])
    assert 0 < len(result) == (before.scores > 0.7).sum() < len(before) and set(result.labels) <= {"ant", "bee", "wasp"}
    assert np.array_equal(result.masks, before.masks[: len(result)])


@both_ways
def test_a_one_channel_model_takes_the_luma(tmp_path, simulate):
    model = yolos.make_lively(yolos.untrained("yolov8n", channels=1), yolos.pictures(channels=1))
    torch.save({"model": model}, tmp_path / "gray.pt")
    predictor = zoo.build("yolo", tmp_path / "gray.pt", size=64, simulate=simulate)
    assert same(predictor(FRAMES[0]), predictor(Image.fromarray(FRAMES[0]).convert("L")))


@both_ways
def test_digits(simulate):
    predictor = zoo.build("mnist", simulate=simulate)
    assert (
        predictor(DATA / "digit.pgm").labels[0] == predictor(255 - np.asarray(Image.open(DATA / "digit.pgm"))).labels[0]
    )
    assert predictor(DATA / "digit.pgm").labels[0] == "7"


def test_sentences_are_padded_in_a_batch_and_the_engine_holds_its_tokenizer():
    if real_weights("all_minilm_l6_v2").endswith(".safetensors"):
        pytest.skip("needs the tokenizer from Hugging Face")
    options, texts = {"batch": "1:2:2", "size": "2:8:16"}, ["A cat sleeps", "Stocks fell sharply on Monday"]
    predictor = zoo.build("all_minilm_l6_v2", precision="fp32", simulate=True, **options)
    for result, text in zip(predictor.map(texts), texts, strict=True):
        np.testing.assert_allclose(result.embedding, predictor(text).embedding, atol=1e-5)
    loaded = zoo.Predictor(zoo.build("all_minilm_l6_v2", **options).engine)
    assert "tokenizer" in vars(loaded._task)
    assert loaded._task.sample(texts[0]).arrays[0].tolist() == [101, 1037, 4937, 25126, 102]
