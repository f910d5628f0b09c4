import numpy as np
import pytest
import torch
from torchvision.ops import nms

import trtdsl as td
from trtdsl.nn.nms import overlaps

BATCH, COUNT = td.Dim("batch", 1, 4, 4), td.Dim("n", 1, 500, 9000)
INPUTS = td.Input("boxes", (BATCH, COUNT, 4)), td.Input("scores", (BATCH, COUNT))
CLASSES = td.Input("classes", (BATCH, COUNT), "int64")


def candidates(n, field):
    """Whole numbers, so that no overlap depends on rounding. The four images have ever fewer good scores."""
    random = np.random.default_rng(n)
    corners = random.integers(0, field, (4, n, 2))
    boxes = np.concatenate([corners, corners + random.integers(20, 40, (4, n, 2))], axis=2)
    scores = random.permuted(np.tile(np.arange(1, n + 1) / n, (4, 1)), axis=1) - [[0], [0.5], [0.8], [2]]
    return np.float32(boxes), np.float32(scores), random.integers(0, 3, (4, n))


def by_torchvision(boxes, scores, classes, iou, threshold, most):
    good = np.flatnonzero(scores > np.float32(threshold))
    apart = boxes + np.float32(2000 * classes[:, None])
    return good[nms(torch.tensor(apart[good]), torch.tensor(scores[good]), iou).numpy()][:most]


def test_matches_torchvision(runner):
    run = runner(td.trace(lambda *inputs: td.nms(*inputs, 0.25, 0.1, 100, return_indices=True), *INPUTS, CLASSES))
    counts = set()
    # Sparse and crowded fields; more candidates than a tile, a block and shared memory hold.
    for n, field in (1, 10), (33, 500), (500, 60), (1500, 30), (8400, 40), (8400, 1000):
        inputs = candidates(n, field)
        for boxes, scores, classes, count, *results in zip(*inputs, *run(*inputs)):
            kept = by_torchvision(boxes, scores, classes, 0.25, 0.1, 100)
            counts.add(count)
            assert count == len(kept)
            for result, given, filler in zip(results, (boxes, scores, classes, np.arange(n)), (0, 0, -1, -1)):
                assert np.array_equal(result[:count], given[kept])
                assert (result[count:] == filler).all()
    assert {0, 1, 100} < counts


def test_plain_layers_give_the_first_rows_and_say_if_that_is_all(runner):
    limits = {"iou_threshold": 0.25, "score_threshold": 0.1, "max_detections": 100, "max_candidates": 600}
    network = td.trace(
        lambda *inputs: td.nms(*inputs, **limits, plain=True, return_indices=True), *INPUTS, CLASSES, precision="fp16"
    )
    assert not network.build().serialized.is_bundle
    run, seen = runner(network), set()
    for n, field in (1, 10), (33, 500), (500, 60), (1500, 60), (8400, 1000):
        inputs = candidates(n, field)
        for boxes, scores, classes, count, *results, complete in zip(*inputs, *run(*inputs)):
            kept = by_torchvision(boxes, scores, classes, 0.25, 0.1, 100)
            assert complete == (count == 100 or (scores > np.float32(0.1)).sum() <= 600)
            assert count == np.isin(kept, np.argsort(-scores)[:600]).sum()
            seen.add((bool(complete), count == len(kept)))
            for result, given, filler in zip(results, (boxes, scores, classes, np.arange(n)), (0, 0, -1, -1)):
                assert np.array_equal(result[:count], given[kept[:count]])
                assert (result[count:] == filler).all()
    assert {(True, True), (False, False)} <= seen and (True, False) not in seen


def test_plain_layers_own_up_to_a_chain_that_is_too_long(runner):
    """Each box overlaps only the next, so every other one is kept."""
    boxes = np.float32([[[2 * i, 0, 2 * i + 10, 10] for i in range(60)]] * 2)
    scores = np.float32([np.linspace(1, 0.5, 60), np.linspace(1, -1.9, 60)])
    specs = td.Input("boxes", boxes.shape), td.Input("scores", scores.shape)
    network = td.trace(lambda *inputs: td.nms(*inputs, plain=True, return_indices=True), *specs)
    count, *_, indices, complete = runner(network)(boxes, scores)
    assert complete.tolist() == [False, True] and 11 < count[0] < 30 and count[1] == 11
    assert all(row[:n].tolist() == list(range(0, 2 * n, 2)) for row, n in zip(indices, count))


def rectangles(n):
    """Two images' worth, with twins, quarter turns and shared edges among them."""
    random = np.random.default_rng(n)
    boxes = random.uniform([0, 0, 5, 5, -2], [90, 90, 50, 30, 4], (2, n, 5))
    boxes[:, 1::7] = boxes[:, :-1:7]
    boxes[:, 2::7], boxes[:, 3::7] = (boxes[:, at::7].round() * [1, 1, 1, 1, np.pi / 2] for at in (2, 3))
    scores = random.permuted(np.tile(np.arange(1, n + 1) / n, (2, 1)), axis=1)
    return np.float32(boxes), np.float32(scores), random.integers(0, 2, (2, n))


def polygon_overlaps(boxes):
    """By clipping one polygon with the other's edges, in float64."""
    x, y, width, height, angle = np.float64(boxes).T[..., None]
    corners = x + 1j * y + np.exp(1j * angle) * (width * [-1, 1, 1, -1] + 1j * height * [-1, -1, 1, 1]) / 2

    def shared(points, clipper):
        for start, end in zip(clipper, clipper[1:] + clipper[:1]):
            sides, clipped = [((point - start) / (end - start)).imag for point in points], []
            for p, q, s, t in zip(points, points[1:] + points[:1], sides, sides[1:] + sides[:1]):
                clipped += [p] * (s >= 0) + ([p + (q - p) * s / (s - t)] if s * t < 0 else [])
            points = clipped
        return sum((p.conjugate() * q).imag for p, q in zip(points, points[1:] + points[:1])) / 2

    both = np.array([[shared(a, b) for b in corners.tolist()] for a in corners.tolist()])
    return both / (width * height + (width * height).T - both)


def test_rotated_overlap_is_the_polygons():
    boxes = torch.tensor(rectangles(100)[0][0])
    np.testing.assert_allclose(overlaps.rotated(boxes.T[..., None], boxes.T), polygon_overlaps(boxes), atol=1e-5)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("probiou", "greedy"), [(False, True), (True, False), (True, True)])
def test_rotated(runner, probiou, greedy, plain):
    inputs = rectangles(3000 if probiou and not plain else 150)
    options = {"probiou": probiou, "greedy": greedy, "plain": plain, "return_indices": True}
    specs = [td.Input(name, x.shape, x.dtype) for name, x in zip(("boxes", "scores", "classes"), inputs)]
    run = runner(td.trace(lambda *x: td.nms_rotated(*x, 0.43, 0.05, 200, **options)[:5], *specs, precision="fp16"))
    for boxes, scores, classes, count, kept_boxes, _, _, indices in zip(*inputs, *run(*inputs)):
        if probiou:
            overlap = pytest.importorskip("ultralytics.utils.metrics").batch_probiou(boxes, boxes).numpy()
        else:
            overlap = polygon_overlaps(boxes)
        rivals, kept, order = (overlap > 0.43) & (classes == classes[:, None]), [], np.argsort(-scores)
        for rank, index in enumerate(order[scores[order] > np.float32(0.05)]):
            kept += [index] * (not rivals[index, kept if greedy else order[:rank]].any())
        assert 15 < count < 0.8 * len(boxes)
        assert indices[:count].tolist() == kept[:200]
        assert np.array_equal(kept_boxes[:count], boxes[kept[:200]])


@pytest.mark.parametrize("plain", [False, True])
def test_ties_nan_negative_scores_and_empty_boxes(runner, plain):
    boxes = np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [5, 5, 5, 5], [5, 5, 5, 5], [40, 0, 50, 9]]])
    scores = np.float32([[0.5, 0.5, np.nan, -2, -1, 0]])
    options = {"score_threshold": -3, "max_detections": 5, "plain": plain}
    network = td.trace(lambda *inputs: td.nms(*inputs, **options)[:4], *INPUTS, precision="fp16")
    count, kept, kept_scores, classes = runner(network)(boxes, scores)
    assert count == 4
    assert np.array_equal(kept[0, :4], boxes[0, [0, 5, 4, 3]])
    assert kept_scores.tolist() == [[0.5, 0, -1, -2, 0]]
    assert classes.tolist() == [[0, 0, 0, 0, -1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda boxes, scores: td.nms(boxes[0], scores[0]), r"boxes of \(batch, n, 4\)"),
        (lambda boxes, scores: td.nms(boxes[..., :3], scores), r"boxes of \(batch, n, 4\)"),
        (lambda boxes, scores: td.nms(boxes, scores[:, 1:]), r"\(2, 4\)"),
        (lambda boxes, scores: td.nms(boxes, scores, max_detections=0), "max_detections"),
        (lambda boxes, scores: td.nms(boxes, scores, iou_threshold=45), "iou_threshold"),
        (lambda boxes, scores: td.nms(boxes, scores, plain=True, max_candidates=5000), "<= 3840"),
        (lambda boxes, scores: td.nms_rotated(boxes, scores), r"boxes of \(batch, n, 5\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(td.Error, match=message):
        td.trace(call, td.Input("boxes", (2, 5, 4)), td.Input("scores", (2, 5)))
