"""Reading and writing video, through PyAV."""

import math
import os
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from typing_extensions import Self

import trtdsl as td

SUFFIXES = frozenset(".3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split())  # noqa: SIM905

# FFmpeg goes by a file's contents, and would follow a playlist to other files and to the network.
LOCAL = {
    "protocol_whitelist": "file",
    "format_whitelist": "asf,avi,flv,gif,h264,hevc,matroska,mov,mpeg,mpegts,mpegvideo,ogg",
}
TICK = Fraction(1, 90000)  # of a second: the unit of the times that are written
BT709, LIMITED_RANGE = 1, 1  # as FFmpeg numbers them


def _av() -> Any:
    try:
        import av
    except ImportError:
        raise td.Error("video needs PyAV: pip install av") from None
    return av


class Reader:
    """The frames of a local video, upright, as (uint8 RGB of (height, width, 3), seconds since the first frame).

    `frames` is the count that the file declares, if it does, and `rate` the average per second. A damaged file gives
    the frames before the damage, and then an `ArgumentError`.
    """

    def __init__(self, path: str | Path) -> None:
        _av()
        self.path, self._local = path, os.path.abspath(os.path.expanduser(path))
        try:
            if os.path.exists(self._local) and not os.path.isfile(self._local):
                raise OSError("it is no ordinary file")
            with open(self._local, "rb") as file:
                self._is_cut = _is_cut(file, os.path.getsize(self._local))
        except OSError as error:
            raise td.ArgumentError(f"can't read {path}: {error.strerror or error}") from None
        self._open({"err_detect": "explode"})  # or a decoder paints over what is damaged
        self.frames: int | None = self._stream.frames or None
        self.rate = Fraction(self._stream.average_rate or self._stream.guessed_rate or 25)

    def _open(self, decoder_options: dict[str, str]) -> None:
        av = _av()
        # Before release 19, a title that isn't UTF-8 is an error unless this is given.
        lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
        try:
            self._container = av.open(f"file:{self._local}", container_options=dict(LOCAL), **lenient)
        except av.FFmpegError:
            cause = "is cut off" if self._is_cut else "is damaged, or is no video"
            raise td.ArgumentError(f"{self.path} {cause}; use a whole MP4, MKV, AVI or the like") from None
        cover = av.stream.Disposition.attached_pic
        streams = [
            each for each in self._container.streams.video if each.codec_context and not each.disposition & cover
        ]
        if not streams:
            self.close()
            raise td.ArgumentError(f"{self.path} holds no video that PyAV can decode")
        self._stream = streams[0]
        codec = self._stream.codec_context
        codec.thread_type, codec.options = "AUTO", decoder_options

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        av, count, seconds = _av(), 0, 0.0
        converter = av.video.reformatter.VideoReformatter()
        try:
            for frame in self._frames():
                stamp = frame.dts if self._container.format.name == "avi" else frame.pts  # an AVI's pts are guesses
                if not count:
                    start, matrix = stamp, frame.side_data.get("DISPLAYMATRIX")
                    turn = np.array([1, 0, 0, 1]) if matrix is None else np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]]
                elif None in (start, stamp):
                    seconds += float(1 / self.rate)
                else:
                    seconds = float((stamp - start) * self._stream.time_base)
                yield _upright(converter.reformat(frame, format="rgb24").to_ndarray(), *turn.tolist()), seconds
                count += 1
            problem = "is cut off" if self._is_cut else "" if count else "is damaged or empty"
        except (av.FFmpegError, EOFError):
            problem = "is cut off" if self._is_cut else "is damaged"
        if problem:
            raise td.ArgumentError(f"{self.path} {problem}: {count} frames could be read, up to {seconds:.2f} s")

    def _frames(self) -> Iterator[Any]:
        frames = self._decoded()
        try:
            yield from islice(frames, 1)
        except _av().FFmpegError:  # some cameras break a rule in every keyframe, and players let them
            self.close()
            self._open({})
            frames = self._decoded()
        yield from frames

    def _decoded(self) -> Iterator[Any]:
        has_begun = is_damaged = False
        due = reached = -math.inf
        for packet in chain(self._container.demux(self._stream), [None]):
            if packet is not None:
                has_begun = has_begun or packet.is_keyframe  # a recording of a broadcast starts anywhere
                if not has_begun or not packet.size:
                    continue
                is_damaged = packet.is_corrupt
                due = due if packet.is_discard or packet.pts is None else packet.pts
            for frame in self._stream.decode(None if is_damaged else packet):  # None gives the frames that it holds
                reached = math.inf if frame.pts is None else max(reached, frame.pts)
                yield frame
            if is_damaged:
                raise EOFError
        # PyAV drops an error that comes after some of the held frames, so it shows only in those that are missing.
        if (due - reached) * self._stream.time_base * self.rate > 1.5:
            raise EOFError

    def close(self) -> None:
        """Releases the file."""
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _upright(rgb: np.ndarray, a: int, b: int, c: int, d: int) -> np.ndarray:
    """Applies a display matrix, which moves (x, y) to (ax + cy, bx + dy), to the nearest quarter turn."""
    if abs(b) > abs(a):
        rgb, a, d = rgb.transpose(1, 0, 2), c, b
    return np.ascontiguousarray(rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def _is_cut(file: BinaryIO, length: int) -> bool:
    """Whether a file is shorter than its container says. FFmpeg takes an early end for the end."""
    head = file.read(1024)
    if head.startswith(b"RIFF"):  # AVI
        return length - 8 < int.from_bytes(head[4:8], "little") < 2**32 - 1
    if head.startswith(b"\x1a\x45\xdf\xa3") and (rest := head.partition(b"\x18\x53\x80\x67")[2]):  # Matroska's segment
        width = 9 - rest[0].bit_length()
        unknown = 2 ** (7 * width) - 1  # what a live recording declares
        return length - (len(head) - len(rest) + width) < int.from_bytes(rest[:width], "big") & unknown < unknown
    if head.startswith(b"\x30\x26\xb2\x75") and (rest := head.partition(b"\xa1\xdc\xab\x8c")[2]):  # ASF's properties
        return length < int.from_bytes(rest[36:44], "little")
    for first, packet in (0, 188), (4, 192):  # a transport stream has whole packets
        if head[first::packet][:5] == b"GGGGG":
            return length % packet > 0
    position = 0
    while head[4:8] == b"ftyp" and position < length:  # MP4
        file.seek(position)
        box = file.read(16)
        size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4], "big")
        position += size if size >= 8 else length
        if size >= 8 and position > length:
            return box[4:8] in (b"mdat", b"moof", b"moov")  # some cameras append data of their own
    return False


class Writer:
    """Writes an H.264 MP4 of the first frame's size. The file is made, or replaced, when that frame comes."""

    def __init__(self, path: str | Path, rate: Fraction | float) -> None:
        self._av, self.path, self.rate = _av(), Path(path), Fraction(rate).limit_denominator(65535)
        self._container: Any = None
        self._stream: Any = None
        self._converter = self._av.video.reformatter.VideoReformatter()
        self._start, self._tick = 0.0, -1

    def write(self, rgb: np.ndarray, seconds: float) -> None:
        """Adds a frame, to be shown from `seconds` on. An odd side gains a pixel, as players need even ones."""
        if rgb.shape[0] % 2 or rgb.shape[1] % 2:
            rgb = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
        try:
            if self._container is None:
                self._open(rgb.shape[1], rgb.shape[0])
                self._start = seconds
            frame = self._converter.reformat(
                self._av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24"),
                self._stream.codec_context.width,
                self._stream.codec_context.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
            )
            tick = round((seconds - self._start) / TICK)
            if tick < self._tick - 1 / TICK:  # the clock starts anew where recordings were joined
                tick = self._tick + round(1 / self.rate / TICK)
                self._start = seconds - tick * TICK
            self._tick = max(tick, self._tick + 1)
            frame.pts, frame.time_base = self._tick, TICK
            self._encode(frame)
        except (OSError, self._av.FFmpegError) as error:
            raise self._failure(error) from None

    def _open(self, width: int, height: int) -> None:
        if self.path.exists() and not self.path.is_file():
            raise OSError("it is no ordinary file")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._container = self._av.open(f"file:{self.path}", "w", "mp4", container_options={"movflags": "+faststart"})
        # With B-frames, a variable rate gives the file a wrong length.
        self._stream = self._container.add_stream("libx264", self.rate, {"preset": "veryfast", "crf": "20", "bf": "0"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.time_base = width, height, "yuv420p", TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range, codec.thread_type = LIMITED_RANGE, "AUTO"

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(1 / self.rate / packet.time_base)  # only the last one's counts
            self._container.mux(packet)

    def _failure(self, error: Any) -> td.ArgumentError:
        return td.ArgumentError(f"can't write {self.path}: {error.strerror or error}; choose another --save-to")

    def close(self) -> None:
        """Finishes the file, which can't be played before. Closing again does nothing."""
        if self._container is None:
            return
        try:
            with self._container:
                self._encode(None)
        except (OSError, self._av.FFmpegError) as error:
            raise self._failure(error) from None
        finally:
            self._container = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
