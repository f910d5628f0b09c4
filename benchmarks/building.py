"""Build time and memory against the ONNX route, and how tracing scales. It needs no GPU."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import trtdsl as td
import zoo
from tests.support import ROOT

from .tables import header, row

ONNX_ROUTE = """
import importlib, sys, torch, torchvision, safetensors.torch
trt = importlib.import_module(sys.argv[1])
model = torchvision.models.resnet50().eval()
model.load_state_dict(safetensors.torch.load_file("weights.safetensors"))
torch.onnx.export(model.half(), (torch.zeros(1, 3, 224, 224).half(),), "resnet50.onnx")
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file("resnet50.onnx")
open("onnx.plan", "wb").write(builder.build_serialized_network(network, builder.create_builder_config()))
"""
# A process inherits its parent's peak memory, so a small one starts each command and reports on it.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def _measure(arguments: list[str], folder: str) -> list[float]:
    """The seconds and the peak megabytes of a whole process."""
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "TRTDSL_CACHE_DIR": folder}
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *arguments], cwd=folder, env=environment)
    return [float(number) for number in output.split()]


def from_weights_to_a_plan() -> None:
    from safetensors.numpy import save_file

    ours = ["-m", "zoo.resnet50", "--build", "--no-check", "--weights", "weights.safetensors"]
    routes = {
        "`torch.onnx.export` and the parser": ["-c", ONNX_ROUTE, td.backend.trt.Builder.__module__.rpartition(".")[2]],
        "`python -m zoo.resnet50 --build --no-cache`": [*ours, "--no-cache"],
        "The same from the engine cache": ours,
    }
    with tempfile.TemporaryDirectory() as folder:
        state = zoo.create("resnet50").init_random().state_dict()
        save_file({key: value.numpy().copy() for key, value in state.items()}, f"{folder}/weights.safetensors")
        rounds = [[_measure(arguments, folder) for arguments in routes.values()] for _ in range(4)][1:]
    medians = [[statistics.median(values) for values in zip(*runs)] for runs in zip(*rounds)]
    header(f"ResNet-50 in fp16, {os.cpu_count()} cores", "Seconds", "Ratio", "Peak MB")
    for label, (seconds, megabytes) in zip(routes, medians):
        row(label, f"{seconds:.1f}", f"{medians[0][0] / seconds:.1f}×", f"{megabytes:.0f}")


def tracing() -> None:
    def seconds(count: int) -> float:
        layers = (layer for _ in range(count // 2) for layer in (td.Conv(8, 8, 3, padding=1), td.Relu()))
        model, start = td.nn.Sequential(*layers), time.perf_counter()
        td.trace(model, td.Input("x", (td.Dim("batch", max=8), 8, 8, 8)), precision="fp16")
        return time.perf_counter() - start

    short, long = map(statistics.median, zip(*[(seconds(1000), seconds(10_000)) for _ in range(5)]))
    header("Tracing 1,000 layers, s", "10,000 layers", "Ratio")
    row(short, long, f"{long / short:.1f}×")


def run(args: argparse.Namespace) -> None:
    from_weights_to_a_plan()
    print()
    tracing()
