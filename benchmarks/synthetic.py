"""Draws a seeded data set of shapes in Ultralytics' layout, and trains a small YOLO on it without a network."""

import argparse
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("ellipse", "rectangle", "triangle")
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}  # of Ultralytics' model files

# Each shape fills the square from -1 to 1. Its keypoints go clockwise from the one that a dot marks.
SQUARE = np.array([[1.0, -1], [1, 1], [-1, 1], [-1, -1]])
TURN = np.linspace(0, 2 * np.pi, 32, endpoint=False)
CIRCLE = np.stack([np.cos(TURN), np.sin(TURN)], 1)
OUTLINES = (CIRCLE, SQUARE, np.array([[1.0, 0], [-1, 1], [-1, -1]]))
KEYPOINTS = (CIRCLE[::8], SQUARE, np.array([[1.0, 0], [-1, 1], [-1, 0], [-1, -1]]))


class Shape(NamedTuple):
    """Its points are fractions of the picture's side."""

    label: int
    radius: float
    outline: np.ndarray
    corners: np.ndarray
    keypoints: np.ndarray


def _shape(random: np.random.Generator, radius: float) -> Shape:
    label, angle = int(random.integers(len(NAMES))), random.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    matrix = np.diag([radius, radius * random.uniform(0.4, 0.8)]) @ rotation
    reach = np.abs(SQUARE @ matrix).max(0)
    centre = random.uniform(reach, 1 - reach)
    return Shape(label, radius, *(points @ matrix + centre for points in (OUTLINES[label], SQUARE, KEYPOINTS[label])))


def _picture(random: np.random.Generator, shapes: list[Shape], size: int, marked: bool) -> Image.Image:
    side = 2 * size  # Pillow doesn't smooth edges, and scaling down does
    blotches = Image.fromarray(random.integers(20, 130, (6, 6, 3), np.uint8))
    image = blotches.resize((side, side), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for shape in shapes:
        pen.polygon((shape.outline * side).ravel().tolist(), tuple(random.integers(70, 256, 3).tolist()))
        if marked:
            dot = 0.65 * shape.keypoints[0] + 0.35 * shape.keypoints.mean(0)
            pen.circle((dot * side).tolist(), max(0.16 * shape.radius * side, 3), "black")
    noisy = np.asarray(image.reduce(2)) + random.standard_normal((size, size, 3), np.float32) * random.uniform(3, 18)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def _label(shape: Shape, task: str) -> str:
    low, high = shape.outline.min(0), shape.outline.max(0)
    box = [*(low + high) / 2, *high - low]
    values = {
        "detect": box,
        "segment": shape.outline.ravel(),
        "pose": [*box, *(value for point in shape.keypoints for value in (*point, 2))],
        "obb": shape.corners.ravel(),
    }
    return " ".join([str(shape.label), *(f"{value:.6g}" for value in values[task])]) + "\n"


def draw(folder: str | Path, task: str, size: int = 256, train: int = 1000, val: int = 300, seed: int = 0) -> Path:
    """Writes pictures and labels, and returns their data.yaml. A picture doesn't depend on how many are drawn.

    A label covers the whole shape, with what other shapes hide of it.
    """
    folder = Path(folder)
    for stream, (split, count) in enumerate({"train": train, "val": val}.items()):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            random = np.random.default_rng([seed, stream, index])
            radii = np.exp(random.uniform(np.log(0.035), np.log(0.27), random.integers(1, 9)))
            shapes = [_shape(random, radius) for radius in sorted(radii, reverse=True)]  # small ones on top
            picture = _picture(random, shapes, size, marked=task == "pose")
            picture.save(folder / "images" / split / f"{index:05}.png", compress_level=0)
            (folder / "labels" / split / f"{index:05}.txt").write_text("".join(_label(s, task) for s in shapes))
    lines = ["train: images/train", "val: images/val", f"names: [{', '.join(NAMES)}]"]
    (folder / "data.yaml").write_text("\n".join(lines + ["kpt_shape: [4, 3]"] * (task == "pose")) + "\n")
    return folder / "data.yaml"


def offline() -> Any:
    """A context in which Ultralytics fetches nothing. Call it before importing Ultralytics."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    return mock.patch("ultralytics.data.utils.check_font")


def fit(data: Path, task: str, model: str, epochs: int, size: int, device: str, workers: int, batch: int) -> Path:
    """Trains from random weights, and returns the checkpoint, which lies beside `data`."""
    folder = data.parent.resolve()
    # The training history in a checkpoint is all that needs polars.
    with offline(), mock.patch("ultralytics.engine.trainer.BaseTrainer.read_results_csv", return_value={}):
        from ultralytics import YOLO

        yolo = YOLO(f"{model}{SUFFIXES[task]}.yaml", task=task)
        yolo.train(
            data=str(data.resolve()),
            project=str(folder),
            name="training",
            exist_ok=True,
            epochs=epochs,
            imgsz=size,
            device=device,
            workers=workers,
            batch=batch,
            nbs=batch,  # a step for each batch, as a short run needs all the steps that it can get
            optimizer="AdamW",
            lr0=0.003,
            momentum=0.9,
            warmup_bias_lr=0.0,
            pretrained=False,
            amp=False,  # its check downloads a model
            plots=False,
            val=False,  # but for the last epoch
            deterministic=False,
            cache="ram",
            overlap_mask=False,
            # A few cores can't make mosaics as fast as a GPU takes them.
            mosaic=0.0,
            close_mosaic=0,
            scale=0.25,
            fliplr=0.0 if task == "pose" else 0.5,
            flipud=0.0 if task == "pose" else 0.5,
        )
    return Path(shutil.copy(yolo.trainer.best, folder / "best.pt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", choices=SUFFIXES, default="detect")
    parser.add_argument("--model", default="yolov8n")
    parser.add_argument("--epochs", type=int, default=30, help="0 only draws")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--device", default="cpu", help="cpu, or a GPU's number")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--train", type=int, default=1000, help="how many pictures to train on")
    parser.add_argument("--val", type=int, default=300, help="how many pictures to score on")
    args = parser.parse_args()
    data = draw(args.folder, args.task, args.size, args.train, args.val)
    if args.epochs:
        print(fit(data, args.task, args.model, args.epochs, args.size, args.device, args.workers, args.batch))


if __name__ == "__main__":
    main()
