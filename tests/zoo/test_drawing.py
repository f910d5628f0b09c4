"""What a result draws, crops and prints."""

import numpy as np
import pytest

import trtdsl as td
from tests.zoo.references import task_for
from zoo.results import MaskCrop, Result
from zoo.results.drawing import annotated, colour

NAMES = ("cat", "dog", "é\n犬", "d", "e", "f")


def drawn(task, classes=(1,), **fields):
    image = np.zeros((200, 300, 3), np.uint8)
    scores = np.linspace(0.9, 0.5, len(classes), dtype=np.float32)
    pixels = np.asarray(
        annotated(Result(task, "a", image, names=NAMES, classes=np.int32(classes), scores=scores, **fields))
    )
    assert not image.any()
    return pixels


BOX = np.float32([[50, 60, 150, 160]])


def test_a_box_is_an_outline_under_a_label():
    pixels = drawn("detect", boxes=BOX)
    assert (pixels[60:161, [50, 150]] == colour(1)).all()
    assert not pixels[61:160, 51:150].any()
    assert tuple(pixels[59, 50]) == colour(1)


def test_the_best_is_on_top():
    assert tuple(drawn("detect", (2, 0), boxes=BOX.repeat(2, 0))[100, 50]) == colour(2)


def test_no_object_and_an_inverted_box_draw_nothing():
    assert not drawn("detect", boxes=BOX[:, ::-1]).any()
    assert not drawn("segment", (), boxes=BOX[:0], mask_crops=[]).any()


def test_a_mask_tints_its_own_pixels():
    pixels = drawn("segment", boxes=BOX, mask_crops=[MaskCrop(70, 80, np.eye(20, 30, dtype=bool))])
    assert np.argwhere(pixels[61:160, 51:150].any(2)).tolist() == [[19 + i, 19 + i] for i in range(20)]
    assert pixels[80, 70] == pytest.approx(np.array(colour(1)) / 2, abs=1)


@pytest.mark.parametrize(("count", "score", "point", "limb"), [(17, 0.5, 1, 1), (17, 0.49, 0, 0), (16, 1, 1, 0)])
def test_sure_keypoints_are_drawn_and_cocos_are_joined(count, score, point, limb):
    keypoints = np.zeros((1, count, 3), np.float32)
    keypoints[0, [5, 7]] = (70, 100, 1), (130, 100, score)
    pixels = drawn("pose", boxes=BOX, keypoints=keypoints)
    assert pixels[100, [70, 130, 100]].any(1).tolist() == [1, point, limb]


def test_keypoints_without_scores_are_all_drawn():
    assert tuple(drawn("pose", boxes=BOX, keypoints=np.float32([[[90, 100]]]))[100, 90]) == colour(0)


def test_an_oriented_box_replaces_the_box_around_it():
    pixels = drawn("obb", boxes=BOX, oriented_boxes=np.float32([[100, 110, 70.7, 70.7, np.pi / 4]]))
    assert pixels[133:138, 73:78].any()
    assert not pixels[150:, :60].any()


def test_a_class_map_tints_all_but_the_background():
    class_map = np.zeros((200, 300), np.uint8)
    class_map[:, 100:] = 255
    pixels = drawn("semantic", (), class_map=class_map)
    assert np.array_equal(pixels.any(2), class_map > 0)
    assert pixels[0, 100] == pytest.approx(np.array(colour(255)) / 2, abs=1)


def test_a_classifier_lists_its_best_five():
    column = [tuple(pixel) for pixel in drawn("classify", (5, 4, 3, 2, 1, 0))[:, 0]]
    assert list(dict.fromkeys(column)) == [*map(colour, (5, 4, 3, 2, 1)), (0, 0, 0)]


def test_a_sentence_cant_be_drawn():
    with pytest.raises(td.ArgumentError, match="no image"):
        annotated(Result("embed", "A cat"))


def test_crops_hold_each_boxs_pixels_and_are_never_empty():
    image = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
    boxes = np.float32([[1.5, 2, 4.2, 5], [8, 6, 8, 6]])
    inner, corner = Result("detect", "", image, boxes=boxes).crops()
    assert np.array_equal(inner, image[2:5, 1:5]) and np.array_equal(corner, image[5:, 7:])
    with pytest.raises(td.ArgumentError, match="no boxes to crop"):
        Result("classify", "", image).crops()


@pytest.mark.parametrize(("count", "has_table"), [(1, False), (64, True), (65, False)])
def test_a_few_pictures_get_a_table_of_similarities(count, has_table):
    lines = list(task_for("dinov2_small").describe([Result("embed", "", embedding=np.ones(3))] * count))
    assert len(lines) == count + has_table * (count + 1)
