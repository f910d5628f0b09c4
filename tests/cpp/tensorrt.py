"""TensorRT's headers, which no wheel has. TENSORRT_ROOT lists folders that each hold an include and a lib."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOTS = [Path(root) for root in os.environ.get("TENSORRT_ROOT", "").split(os.pathsep) if root]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def version_of(root):
    text = (root / "include" / "NvInferVersion.h").read_text()
    parts = "MAJOR", "MINOR", "PATCH"
    return tuple(int(re.search(rf"#define (?:NV_TENSORRT_{part}|TRT_{part}_\w+) +(\d+)", text)[1]) for part in parts)


def parameters(roots, what):
    missing = pytest.mark.skip(reason=f"needs CMake, nvcc, and TENSORRT_ROOT with {what}")
    found = [pytest.param(root, id=".".join(map(str, version_of(root)))) for root in roots]
    return found if found and shutil.which("cmake") and shutil.which("nvcc") else [pytest.param(None, marks=missing)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build(source, folder, root, *options):
    run("cmake", "-S", source, "-B", folder, f"-DTENSORRT_ROOT={root}", *options)
    run("cmake", "--build", folder, "--parallel", "4")
    return folder
