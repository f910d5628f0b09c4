"""From a 1080p frame on the host to boxes on the host, against Ultralytics' predictor; and memory over a long video."""

import argparse
import contextlib
import itertools
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

import zoo
from tests.zoo import yolos
from tests.zoo.references import PHOTOS, task_for
from trtdsl.runtime.timing import race
from zoo.command import main
from zoo.media import video

from .calls import wall_timer
from .tables import times
from .turns import Job, Measurement, alone_on_the_gpu

MODELS = ["yolov8n", "yolo11n"]
OURS = {
    "`zoo.build`, at its default 640×640": {},
    "At 384×640, as Ultralytics runs it": {"size": (384, 640)},
    "The same with `plain=True`": {"size": (384, 640), "plain": True},
    "The same with `kernels=True`": {"size": (384, 640), "kernels": True},
}
THEIRS = {
    "Ultralytics in fp16": {},
    "The same, channels-last and compiled with CUDA graphs": {"compile": "reduce-overhead", "channels_last": True},
}
CANDIDATES, FRAMES = 100, 10_000


def frames(width: int, height: int) -> list[np.ndarray]:
    """So many that they don't stay in the processor's cache."""
    photo = np.asarray(Image.open(PHOTOS[0]).resize((width, height)))
    return [np.roll(photo, 8 * step, 1) for step in range(32)]


def checkpoint(name: str, folder: str, frame: np.ndarray) -> tuple[Path, float]:
    """Seeded weights, and a threshold that leaves as many candidates as a busy street does."""
    x = task_for("yolo", "--size=384x640").sample(frame).arrays[0][None]
    model = yolos.make_lively(yolos.untrained(name, 80), x)
    torch.save({"model": model, "train_args": {"imgsz": 640, "task": "detect"}}, path := Path(folder, "best.pt"))
    return path, float(model(torch.tensor(x))[0][0, 4:].amax(0).topk(CANDIDATES).values[-1])


def latency(name: str) -> Measurement:
    from ultralytics import YOLO

    inputs, routes = frames(1920, 1080), {}
    with tempfile.TemporaryDirectory() as folder:
        path, threshold = checkpoint(name, folder, inputs[0][..., ::-1])
        for label, options in THEIRS.items():
            model = YOLO(path)
            model.predict(inputs[0], conf=threshold, quantize=16, device=0, verbose=False, **options)
            routes[label] = lambda frame, run=model.predictor: run(frame)[0].boxes.data.cpu()
        for label, options in OURS.items():
            with alone_on_the_gpu() if "kernels" in options else contextlib.nullcontext():
                routes[label] = zoo.build("yolo", path, threshold=threshold, bgr=True, check=False, **options)
    counts = [np.mean([len(route(frame)) for frame in inputs * 5]) for route in routes.values()]
    yield
    stream = itertools.cycle(inputs)
    timers = [wall_timer(lambda runs, r=route: [r(next(stream)) for _ in range(runs)]) for route in routes.values()]
    found = race(timers, 0.4)
    rows = [
        (label, ms, *(times(peer / ms) for peer in found[:2]), f"{n:.0f}")
        for label, ms, n in zip(routes, found, counts)
    ]
    return [(f"`{name}`", "ms", "Against Ultralytics", "Against it compiled", "Boxes"), *rows]


def long_video(name: str) -> Measurement:
    """The command, writing JSON and an annotated video. Its memory is read as each quarter of the time ends."""
    inputs, sizes, done = frames(640, 360), [], threading.Event()

    def watch(results: Path) -> None:
        while not done.wait(0.1):
            if results.exists():
                sizes.append((psutil.Process().memory_info().rss / 2**20, time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        path, threshold = checkpoint(name, folder, inputs[0])
        with video.Writer(clip := Path(folder, "clip.mp4"), 30) as writer:
            for number, frame in zip(range(FRAMES), itertools.cycle(inputs)):
                writer.write(frame, number / 30)
        threading.Thread(target=watch, args=[results := Path(folder, "yolo.json")], daemon=True).start()
        options = {"weights": path, "threshold": threshold, "max-detections": 10, "save-to": folder, "format": "json"}
        main(["yolo", "--size=384x640", f"--run={clip}", *(f"--{key}={value}" for key, value in options.items())])
        done.set()
        count = len(results.read_text().splitlines()) - 2
    yield
    peaks = [f"{part[:, 0].max():.0f}" for part in np.array_split(np.array(sizes), 4)]
    head = "Frames", "Frames a second", *(f"MiB at most, quarter {number}" for number in range(1, 5))
    return [head, (count, f"{count / (sizes[-1][1] - sizes[0][1]):.0f}", *peaks)]


def jobs(args: argparse.Namespace) -> list[Job]:
    return [*(Job(latency, (name,)) for name in MODELS), Job(long_video, (MODELS[0],))]
