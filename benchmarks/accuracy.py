"""INT8 and FP8 ResNets with trained weights against fp32, in the simulator, on photos that calibration never saw."""

import argparse
import itertools
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td
import zoo
from tests.support import relative_error
from trtdsl.passes.calibration import METHODS

from .tables import header, row

# Sample photos that other packages install. Their documentation credits each one.
CALIBRATION = {
    "sklearn.datasets.images": "china.jpg flower.jpg",
    "skimage.data": "astronaut.png brick.png",
    "ultralytics.assets": "zidane.jpg",
    "matplotlib": "mpl-data/sample_data/grace_hopper.jpg",
}
HELD_OUT = {
    "skimage.data": "chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png",
    "ultralytics.assets": "bus.jpg",
}


def views(photos: dict[str, str]) -> np.ndarray:
    """Four of each photo: its central square and a closer crop, each also mirrored."""
    crops = []
    for path in (files(package) / name for package, names in photos.items() for name in names.split()):
        image = Image.open(str(path)).convert("RGB")
        for share, mirrored in itertools.product((0.95, 0.75), (False, True)):
            x, y, half = image.width / 2, image.height / 2, min(image.size) * share / 2
            crop = np.asarray(image.resize((224, 224), box=(x - half, y - half, x + half, y + half)))
            crops.append(crop[:, ::-1] if mirrored else crop)
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(0, 3, 1, 2).astype(np.float32)


def run(args: argparse.Namespace) -> None:
    seen, unseen = views(CALIBRATION), views(HELD_OUT)
    spec = td.Input("image", (td.Dim("batch", max=32), 3, 224, 224))
    header("Model", "Precision", "Method", "Same top-1", "Logit error")
    for name in "resnet18", "resnet50":
        model: Any = zoo.load(name)
        expected = td.trace(model, spec).simulate(unseen)
        for method in METHODS:
            calibration = td.calibrate(model, spec, batches=np.split(seen, 3), method=method)
            for precision in ("int8", "fp8") if method == "percentile" else ("int8",):
                actual = td.trace(model, spec, precision=precision, calibration=calibration).simulate(unseen)
                same = int((actual.argmax(1) == expected.argmax(1)).sum())
                row(name, precision, method, f"{same} of {len(unseen)}", relative_error(actual, expected))
