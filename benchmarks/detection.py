"""Our mAP against Ultralytics' own, for a folder that `python -m benchmarks.synthetic` has trained in."""

import argparse
import contextlib
import io
import re
import tempfile
from pathlib import Path

import trtdsl as td
from zoo.command import main as command

from . import synthetic
from .tables import header, row

CALIBRATION_PICTURES = 100


def by_ultralytics(folder: Path) -> dict[str, float]:
    """At the size that it was trained at, as we run it. On a GPU, in fp16."""
    with synthetic.offline(), tempfile.TemporaryDirectory() as scratch:
        from ultralytics import YOLO

        where = {"device": 0, "quantize": 16} if td.has_gpu() else {"device": "cpu"}
        options = {"rect": False, "overlap_mask": False, "plots": False, "verbose": False, "workers": 0}
        found = YOLO(folder / "best.pt").val(data=folder / "data.yaml", project=scratch, **options, **where)
    return {key: value for key, value in found.results_dict.items() if "mAP50-95" in key}


def by_us(folder: Path, precision: str) -> list[float]:
    """Each mAP50-95 that --evaluate prints."""
    arguments = ["yolo", f"--weights={folder / 'best.pt'}", f"--evaluate={folder}", f"--precision={precision}"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(printed := io.StringIO()):
        if precision == "int8":
            for path in sorted((folder / "images" / "train").iterdir())[:CALIBRATION_PICTURES]:
                Path(scratch, path.name).symlink_to(path.resolve())
            arguments.append(f"--calibration={scratch}")
        command([*arguments, "--batch=10"])
    (figures,) = re.findall(r"^all +\d+(.*)", printed.getvalue(), re.MULTILINE)
    return [float(figure) for figure in figures.split()[::2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--precisions", nargs="+", default=["fp16"], help="with no GPU they are simulated")
    args = parser.parse_args()
    theirs = by_ultralytics(args.folder.resolve())
    header("Route", *theirs)
    row("Ultralytics' `val`", *(f"{value:.4f}" for value in theirs.values()))
    for precision in args.precisions:
        row(
            precision + ", simulated" * (not td.has_gpu()), *(f"{value:.4f}" for value in by_us(args.folder, precision))
        )


if __name__ == "__main__":
    main()
