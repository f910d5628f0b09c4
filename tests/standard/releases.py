"""The parts of standard TensorRT that install with no GPU. `python -m tests.standard.releases` fetches them."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(sys.prefix, "tensorrt-releases")
SUPPORTED = "10.3.0", "10.9.0.34", "11.4.0.106"  # the oldest, the first with ahead-of-time plugins, and the newest
TOO_OLD = "10.2.0"
# PyPI has the lean library from 10.15 on. Earlier bindings of the same major release load over it.
_LIBRARIES = {"10": "10.16.1.11", "11": "11.4.0.106"}


def folders(release):
    """Where its bindings and its lean library lie."""
    return FOLDER / release, FOLDER / f"library-{release.partition('.')[0]}"


def install():
    wanted = {FOLDER / f"library-{major}": [f"tensorrt-lean-cu12-libs=={v}"] for major, v in _LIBRARIES.items()}
    for release in *SUPPORTED, TOO_OLD:
        wanted[FOLDER / release] = [f"tensorrt-{kind}cu12-bindings=={release}" for kind in ("", "lean-")]
    for folder, packages in wanted.items():
        if not folder.exists():
            pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"
            subprocess.run([*pip, "--target", folder, *packages], check=True)


if __name__ == "__main__":
    install()
