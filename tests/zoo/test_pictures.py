"""Pictures as people save them."""

import os
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

import trtdsl as td
from tests.zoo.references import PHOTOS, task_for
from zoo import Result
from zoo.command.annotating import Annotator
from zoo.media import pictures
from zoo.tasks.base import span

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


def colour_png(values):
    """A 16-bit RGB PNG, which Pillow can't write."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("image", [GRAY, PHOTO], ids=["gray", "colour"])
def test_fewer_bits_in_a_16_bit_png_are_scaled_with_a_note(image, bits, tmp_path):
    values, path, notes = np.uint16(np.round(np.float64(image) * (2**bits - 1) / 255)), tmp_path / "deep.png", []
    Image.fromarray(values).save(path) if image is GRAY else path.write_bytes(colour_png(values))
    assert np.abs(np.float32(pictures.read(path, note=notes.append)) - image.convert("RGB")).max() <= 1
    assert notes == [f"{path} has values up to {values.max()}, so {2**bits - 1} is taken as white"] * (bits < 16)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_of_several_frames_the_first_is_used_with_a_note(suffix, tmp_path):
    path, notes = tmp_path / f"frames.{suffix}", []
    PHOTO.save(path, save_all=True, append_images=[PHOTO.rotate(90), PHOTO.rotate(180)], lossless=True)
    assert np.abs(np.float32(pictures.read(path, note=notes.append)) - PHOTO).mean() < 4
    assert notes == [f"{path} has 3 frames, and only the first is used"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "tif", "bmp", "ppm"])
def test_a_damaged_picture_is_read_or_named(suffix, tmp_path):
    PHOTO.save(path := tmp_path / f"bad.{suffix}")
    content, rng, errors = path.read_bytes(), np.random.default_rng(0), []
    for place in [0, *rng.integers(0, 200, 30), *rng.integers(0, len(content), 10)]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x24]) + content[place + 1 :])
        try:
            image = pictures.read(path)
        except td.ArgumentError as error:
            errors.append(str(error))
        else:  # only PNG has checksums
            assert image.mode == "RGB" and (suffix != "png" or image.tobytes() == PHOTO.tobytes())
    assert errors and all(path.name in error for error in errors)


@pytest.mark.parametrize("name", ["resnet18", "vit_b_16", "yolov8n", "detr_resnet50", "unet", "mnist"])
@pytest.mark.parametrize("size", [(20000, 4), (4, 20000)])
def test_a_long_strip_is_never_enlarged_whole(name, size, tmp_path, monkeypatch):
    PHOTO.resize(size).save(tmp_path / "strip.png")
    resize, reader = Image.Image.resize, task_for(name)

    def bounded(image, size, *args, **kwargs):
        assert size[0] * size[1] <= 1333**2
        return resize(image, size, *args, **kwargs)

    monkeypatch.setattr(Image.Image, "resize", bounded)
    (arrays,) = reader.batches(tmp_path / "strip.png")
    for size, declared in zip(arrays[0].shape, reader.inputs()[0].shape):
        assert span(declared)[0] <= size <= span(declared)[2]


@pytest.mark.parametrize("size", [(700, 30), (30, 700)])
def test_a_strip_is_cropped_as_torchvision_does(size):
    from torchvision.transforms import InterpolationMode, functional

    strip, reader = Image.open(PHOTOS[0]).resize(size), task_for("resnet18")
    expected = functional.center_crop(
        functional.resize(strip, reader.preprocessing.resize, InterpolationMode(reader.preprocessing.interpolation)),
        224,
    )
    assert np.abs(np.float32(reader.fit(reader.sample(strip))) - expected).max() <= 1


def test_an_inverted_box_is_listed_but_not_drawn():
    task = task_for("detr_resnet50")
    sample = task.sample(Image.new("RGB", (50, 50)))
    task.decode(sample, {"logits": np.float32([[9, 0]]), "boxes": np.float32([[0.5, 0.5, -0.4, 0.4]])})
    assert "at (35, 15, 15, 35), which is inverted" in str(sample.result)
    assert not np.asarray(sample.result.draw()).any()


def test_an_annotated_picture_replaces_no_input_and_no_pipe(tmp_path):
    for name in "a.jpg", "a.unet.jpg":
        PHOTO.save(tmp_path / name)
    annotator = Annotator(tmp_path, "unet", set(map(pictures.identity, tmp_path.iterdir())))
    annotator.write(Result("detect", "a.jpg", np.zeros((2, 70000, 3), np.uint8), boxes=np.zeros((0, 4))))
    assert (tmp_path / "a.unet.jpg").read_bytes() == (tmp_path / "a.jpg").read_bytes()
    assert Image.open(tmp_path / "a-2.unet.jpg").width == pictures.JPEG_SIDE
    os.mkfifo(tmp_path / "b.unet.jpg")
    with pytest.raises(td.ArgumentError, match="no ordinary file"):
        annotator.write(Result("detect", "b.jpg", np.asarray(PHOTO), boxes=np.zeros((0, 4))))


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.jpg", exif=exif, quality=98)
    assert np.abs(np.float32(pictures.read(tmp_path / "phone.jpg")) - PHOTO).mean() < 3


@pytest.mark.parametrize(("length", "message"), [(0, "not an image"), (3000, "truncated")])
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
