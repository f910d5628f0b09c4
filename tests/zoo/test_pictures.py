"""Pictures as people save them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import trtdsl as td
from tests.zoo.references import PHOTOS
from zoo.tasks import pictures

PHOTO = Image.open(PHOTOS[0]).resize((60, 40))
GRAY = PHOTO.convert("L")


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("gray.png", GRAY, GRAY),
        ("cmyk.jpg", PHOTO.convert("CMYK"), PHOTO),
        ("palette.gif", PHOTO.quantize(), PHOTO),
        ("opaque.webp", PHOTO.convert("RGBA"), PHOTO),
        ("16bit.png", Image.fromarray(np.uint16(GRAY) * 257), GRAY),
        ("16bit.pgm", Image.fromarray(np.uint16(GRAY) * 257), GRAY),
        ("16bit.tif", Image.fromarray(np.uint16(GRAY) * 257), GRAY),
        ("float.tif", Image.fromarray(np.float32(GRAY) / 255), GRAY),
        ("clear.png", Image.new("RGBA", (4, 3), (9, 99, 9, 0)), Image.new("L", (4, 3), 255)),
        ("half.png", Image.new("LA", (4, 3), (0, 128)), Image.new("L", (4, 3), 127)),
    ],
)
def test_modes(name, image, expected, tmp_path):
    image.save(tmp_path / name, quality=98)
    assert np.abs(np.float32(pictures.read(tmp_path / name)) - expected.convert("RGB")).mean() < 3


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.jpg", exif=exif, quality=98)
    assert np.abs(np.float32(pictures.read(tmp_path / "phone.jpg")) - PHOTO).mean() < 3


@pytest.mark.parametrize(("length", "message"), [(0, "no picture"), (3000, "truncated")])
def test_cut_off_file(length, message, tmp_path):
    with open(PHOTOS[0], "rb") as whole:
        (tmp_path / "cut.jpg").write_bytes(whole.read(length))
    with pytest.raises(td.ArgumentError, match=f"cut.jpg.*{message}"):
        pictures.read(tmp_path / "cut.jpg")


def test_folders_are_searched_for_pictures_only(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in "a.JPG", "sub/b.png", "._a.JPG", "notes.txt":
        (tmp_path / name).touch()
    assert pictures.in_folder(tmp_path) == [str(tmp_path / "a.JPG"), str(tmp_path / "sub/b.png")]
