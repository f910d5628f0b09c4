"""From a weights file to a saved plan, and on to the first result where there is a GPU. Each is a whole process."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from safetensors.numpy import save_file

import trtdsl as td
import zoo
from tests.support import ROOT

from .turns import Job, Measurement

# Each prints the time as it has saved its plan, and as it has a result on the host.
ONNX_ROUTE = """
import importlib, sys, time, torch, torchvision, safetensors.torch
trt = importlib.import_module(sys.argv[1])
model = torchvision.models.resnet50().eval()
model.load_state_dict(safetensors.torch.load_file("weights.safetensors"))
torch.onnx.export(model.half(), (torch.zeros(1, 3, 224, 224).half(),), "resnet50.onnx", verbose=False)
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file("resnet50.onnx")
open("onnx.plan", "wb").write(plan := builder.build_serialized_network(network, builder.create_builder_config()))
print(time.time())
if torch.cuda.is_available():
    context = trt.Runtime(logger).deserialize_cuda_engine(plan).create_execution_context()
    x, y = (torch.ones(shape, dtype=torch.half).cuda() for shape in ((1, 3, 224, 224), (1, 1000)))
    assert context.execute_v2([x.data_ptr(), y.data_ptr()])
    y.cpu()
print(time.time())
"""
OURS = """
import sys, time, numpy as np, trtdsl as td, zoo
batch = td.Dim("batch", 1, 8, 32) if "dynamic" in sys.argv else 1
model, image = zoo.load("resnet50", "weights.safetensors"), td.Input("x", (batch, 3, 224, 224))
engine = td.build(model, image, precision="fp16", check="check" in sys.argv).save("resnet50.plan")
print(time.time())
if td.has_gpu():
    engine(np.ones((1, 3, 224, 224), np.float32))
    assert engine.verdict.startswith("It agrees") == ("check" in sys.argv)
print(time.time())
"""


def _seconds(folder: str, cache: str, *arguments: str) -> list[float]:
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment["TRTDSL_CACHE_DIR"] = environment["CUDA_CACHE_PATH"] = f"{folder}/{cache}"
    start = time.time()
    output = subprocess.check_output([sys.executable, "-c", *arguments], cwd=folder, env=environment)
    return [float(number) - start for number in output.split()[-2:]]


def first_result() -> Measurement:
    routes = {
        "`torch.onnx.export` and the parser": ("a", ONNX_ROUTE, td.backend.trt.Builder.__module__.rpartition(".")[2]),
        "trtdsl with `check=False`": ("b", OURS),
        "trtdsl": ("c", OURS, "check"),
        "The same from the cache": ("c", OURS, "check"),
        "trtdsl for batches 1 to 32": ("d", OURS, "check", "dynamic"),
    }
    with tempfile.TemporaryDirectory() as folder:
        state = zoo.create("resnet50").init_random().state_dict()
        save_file({key: value.numpy().copy() for key, value in state.items()}, f"{folder}/weights.safetensors")
        yield
        found = [_seconds(folder, *arguments)[: 1 + td.has_gpu()] for arguments in routes.values()]
    header = ("ResNet-50 in fp16, seconds", "To a plan", "Ratio", "To the first result", "Ratio")[
        : 1 + 2 * len(found[0])
    ]
    cells = [[text for s, peer in zip(row, found[0]) for text in (f"{s:.1f}", f"{peer / s:.1f}×")] for row in found]
    return [header, *((label, *row) for label, row in zip(routes, cells))]


def jobs(args: argparse.Namespace) -> list[Job]:
    return [Job(first_result, (), 0.5)]
