"""Reading and writing video, on clips that the tests encode."""

import sys
from fractions import Fraction

import numpy as np
import pytest

import trtdsl as td
from zoo.media import video

av = pytest.importorskip("av", reason="video needs PyAV")

COLOURS = np.uint8([[(220, 30, 30), (30, 200, 40)], [(20, 40, 210), (235, 235, 235)]])
QUARTERS = COLOURS.repeat(24, 0).repeat(32, 1)


def noise(count=30):
    return np.random.default_rng(0).integers(0, 256, (count, 6, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def encode(path, frames, codec="libx264", options=None, prepare=lambda stream: None, **conversion):
    with av.open(str(path), "w", container_options=options or {}) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        prepare(stream)
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb).reformat(format="yuv420p", **conversion)))
        container.mux(stream.encode())
    return path


def read(path):
    with video.Reader(path) as reader:
        return list(reader)


def quarters(rgb):
    return rgb[len(rgb) // 4 :: len(rgb) // 2, rgb.shape[1] // 4 :: rgb.shape[1] // 2].astype(int)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mov", "mpeg4"),
        ("a.mkv", "libx264"),
        ("a.webm", "libvpx"),
        ("a.avi", "mpeg4"),
        ("a.avi", "libx264"),
        ("a.ts", "libx264"),
        ("a.flv", "flv"),
        ("a.wmv", "wmv2"),
    ],
)
def test_every_frame_comes_with_its_time(tmp_path, name, codec):
    frames = read(encode(tmp_path / name, noise(12), codec))
    assert [seconds for _, seconds in frames] == pytest.approx(np.arange(12) / 10)
    assert {(rgb.shape, rgb.dtype.name) for rgb, _ in frames} == {((48, 64, 3), "uint8")}


@pytest.mark.parametrize(("space", "tag"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("span", [1, 2])
def test_colours_follow_the_matrix_and_range(tmp_path, space, tag, span):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, span

    path = encode(tmp_path / "a.mp4", [QUARTERS], prepare=prepare, dst_colorspace=space, dst_color_range=span)
    assert abs(quarters(read(path)[0][0]) - COLOURS).max() <= 5


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_video_is_upright(tmp_path, turns, mirrored):
    path = encode(tmp_path / "a.mp4", [QUARTERS] * 2, prepare=lambda s: s.set_display_rotation(90 * turns, mirrored))
    rgb, expected = read(path)[1][0], np.rot90(QUARTERS, turns)[:, :: -1 if mirrored else 1]
    assert rgb.shape == expected.shape
    assert abs(quarters(rgb) - quarters(expected)).max() <= 5


@pytest.mark.parametrize("kept", [0.6, 0.7, 0.9])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", None),
        ("a.avi", "mpeg4", None),
        ("a.ts", "libx264", None),
        ("a.flv", "flv", None),
    ],
)
def test_a_cut_file_gives_its_good_frames_and_then_an_error(tmp_path, name, codec, options, kept):
    path = encode(tmp_path / name, noise(), codec, options)
    whole, frames = {seconds: rgb for rgb, seconds in read(path)}, []
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept) | 1])
    with video.Reader(path) as reader, pytest.raises(td.ArgumentError, match=f"{name} is (cut off|damaged)"):
        frames.extend(reader)
    assert 5 <= len(frames) < 30
    assert all(np.array_equal(rgb, whole[seconds]) for rgb, seconds in frames)


def test_damage_in_the_middle_is_an_error(tmp_path):
    path = encode(tmp_path / "a.mp4", noise())
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + bytes(1500) + content[len(content) // 2 + 1500 :])
    with pytest.raises(td.ArgumentError, match=r"a.mp4 is damaged: \d+ frames could be read"):
        read(path)


def test_a_cameras_malformed_note_is_no_damage(tmp_path):
    path = encode(tmp_path / "a.mp4", noise())
    content = path.read_bytes()
    assert b"\x06\x05\xff\xff" in content  # the start of x264's SEI message, and of its length
    at = content.index(b"\x06\x05\xff\xff") + 4
    path.write_bytes(content[:at] + b"\xfe" + content[at + 1 :])
    assert len(read(path)) == 30


def test_what_is_no_video_is_refused_by_name(tmp_path):
    whole = encode(tmp_path / "whole.mp4", noise()).read_bytes()
    contents = {"empty": b"", "text": b"hello\n" * 99, "list": b"ffconcat version 1.0\nfile whole.mp4\n"}
    for name, content in (contents | {"unindexed": whole[: len(whole) // 2]}).items():
        (tmp_path / f"{name}.mp4").write_bytes(content)
    (tmp_path / "folder.mp4").mkdir()
    for name in [*contents, "unindexed", "folder", "missing"]:
        with pytest.raises(td.ArgumentError, match=f"{name}.mp4"):
            video.Reader(tmp_path / f"{name}.mp4")


def test_odd_sizes_and_a_variable_rate_survive_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times, name = [0, 0.04, 0.05, 0.5, 0.54], "12:30 é %d.mp4"
    with video.Writer(name, Fraction(25)) as writer:
        for seconds in times:
            writer.write(QUARTERS[:47, :63], seconds)
    writer.close()
    frames = read(name)
    assert [seconds for _, seconds in frames] == pytest.approx(times)
    assert frames[0][0].shape == (48, 64, 3)
    assert abs(quarters(frames[-1][0]) - COLOURS).max() <= 5
    with av.open(str(tmp_path / name)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, container.duration) == (
            "h264",
            "yuv420p",
            580_000,
        )


def test_the_rate_is_kept_though_sizes_and_times_jump(tmp_path):
    rate = Fraction(30000, 1001)
    with video.Writer(tmp_path / "new" / "a.mp4", rate) as writer:
        for index in range(6):
            writer.write(QUARTERS if index < 3 else QUARTERS[::2, ::2], float(index / rate + 9 * (index < 3)))
    with video.Reader(tmp_path / "new" / "a.mp4") as reader:
        assert (reader.frames, reader.rate) == (6, rate)
        assert {rgb.shape for rgb, _ in reader} == {QUARTERS.shape}


def test_a_place_that_cant_be_written_is_named(tmp_path):
    with pytest.raises(td.ArgumentError, match="can't write .*no ordinary file"), video.Writer(tmp_path, 25) as writer:
        writer.write(QUARTERS, 0)


def test_without_pyav_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(td.Error, match="pip install av"):
        video.Reader("a.mp4")
