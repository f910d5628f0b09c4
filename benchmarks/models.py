"""trtdsl against the ONNX route and PyTorch in fp16: one process, taking turns, all replaying CUDA graphs.

Worker processes first export, build and compile, which fills the caches. Nothing is timed until they have exited.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import trtdsl as td
from tests.support import relative_error
from trtdsl.core.signature import leaves
from trtdsl.runtime.timing import race

from . import subjects
from .subjects import Served, torch_timer
from .tables import header, row

TOLERANCE = 0.05  # against torch in fp32. Seeded weights amplify fp16's rounding more than trained ones do.


def _in_torch(name: str, model: Any, arrays: list[Any], compiled: bool) -> tuple[Any, Any]:
    """A function that replays the model's CUDA graph, and the tensors that it writes."""
    torch.backends.cudnn.benchmark = True
    served: Any = Served(name, copy.deepcopy(model), torch.float16).cuda().to(memory_format=torch.channels_last)
    served = torch.compile(served, dynamic=False) if compiled else served
    tensors, graph = [torch.from_numpy(array).cuda() for array in arrays], torch.cuda.CUDAGraph()

    def call() -> Any:
        return served(*(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors))

    for _ in range(2):
        call()
    with torch.cuda.graph(graph):
        results = call()
    graph.replay()
    return lambda alive=(served, tensors): graph.replay(), results


def _prepare(name: str, batch: int, route: str, folder: Path) -> float:
    """Builds one route, and runs it once so that its kernels are cached. Returns the FLOPs for trtdsl's."""
    torch.set_num_threads(1)
    model, arrays = subjects.reference(name), subjects.inputs_for(name, batch)
    flops, stem = 0.0, folder / f"{name}-{batch}-{route}"
    if route == "compile":
        _in_torch(name, model, arrays, compiled=True)
        return flops
    if route == "onnx":
        engine = td.from_onnx(subjects.exported(Served(name, model, torch.float16), arrays)).build(check=False)
    else:
        torch.save(model, stem.with_suffix(".pt"))
        network = td.trace(subjects.ours(name, model, str(stem)), *subjects.declared(arrays), precision="fp16")
        engine, flops = network.build(check=False), network.retrace(rewrites=False).summary().flops
    engine.save(stem.with_suffix(".plan"))(*arrays)
    return flops


def _ceilings() -> tuple[float, float]:
    """The fp16 operations and the bytes that this GPU manages in a millisecond."""
    a, data = torch.randn(8192, 8192, device="cuda").half(), torch.randn(2**28, device="cuda")
    product, copied = race([torch_timer(lambda: a @ a), torch_timer(data.clone)])
    return 2 * 8192**3 / product, 2 * data.nbytes / copied


def _compare(name: str, batch: int, folder: Path, flops: float, ceilings: tuple[float, float]) -> tuple[float, float]:
    """Prints a row, and returns trtdsl's speed against the ONNX route, ordered and unordered."""
    model = torch.load(folder / f"{name}-{batch}-trtdsl.pt", weights_only=False)
    arrays = subjects.inputs_for(name, batch)
    expected = Served(name, copy.deepcopy(model), torch.float32).cuda()(*(torch.from_numpy(a).cuda() for a in arrays))
    engines = [td.load(folder / f"{name}-{batch}-{route}.plan") for route in ("trtdsl", "onnx")]
    graphs = [_in_torch(name, model, arrays, compiled) for compiled in [False, True][: 1 + (name == "resnet50")]]
    results = [*(leaves(engine(*arrays)) for engine in engines), *(outputs for _, outputs in graphs)]
    errors = [max(relative_error(*pair) for pair in zip(result, expected, strict=True)) for result in results]
    if not all(error < TOLERANCE for error in errors):
        raise td.Error(f"the routes differ from fp32 by {errors}")
    timers = [*(engine.replayer(*arrays) for engine in engines), subjects.unordered(engines[1], *arrays)]
    ours, onnx, unordered, eager, *compiled = race([*timers, *(torch_timer(replay) for replay, _ in graphs)], 0.15)
    moved = sum(x.nbytes for x in (*arrays, *expected)) + 2 * sum(p.numel() for p in model.parameters())
    floor = max(flops / ceilings[0], moved / ceilings[1])
    in_torch = f"{eager:.3f}" + "".join(f" ({ms:.3f} compiled)" for ms in compiled)
    ratios = onnx / ours, unordered / ours
    row(name, batch, ours, onnx, *(f"{r:.2f}×" for r in ratios), in_torch, floor, *(f"{e:.0e}" for e in errors[:2]))
    return ratios


def run(args: argparse.Namespace) -> None:
    cases = [(name, batch) for name in args.models or subjects.HEADLINE + subjects.OTHERS for batch in args.batches]
    jobs = [(*case, "compile") for case in cases if case[0] == "resnet50"]
    jobs += [(*case, route) for route in ("onnx", "trtdsl") for case in cases]
    ratios: dict[tuple[str, int], tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), multiprocessing.get_context("spawn")) as pool:
            prepared = {job: pool.submit(_prepare, *job, folder) for job in jobs}
        ceilings = _ceilings()
        print(f"Ceilings: {ceilings[0] / 1e9:.0f} TFLOP/s in fp16 and {ceilings[1] / 1e9:.2f} TB/s. Times are in ms.\n")
        header(
            "Model", "Batch", "trtdsl", "ONNX route", "Ratio", "Unordered", "PyTorch", "Floor", "Error", "ONNX's error"
        )
        for case in cases:
            try:
                prepared[(*case, "onnx")].result()
                ratios[case] = _compare(*case, folder, prepared[(*case, "trtdsl")].result(), ceilings)
            except Exception as error:  # one model that a peer can't take shouldn't cost the others' figures
                row(*case, f"failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    for batch in args.batches:
        for label, names in ("the first six", subjects.HEADLINE), ("all", [name for name, _ in cases]):
            if found := [ratio for (name, size), ratio in ratios.items() if size == batch and name in names]:
                ordered, unordered = map(statistics.geometric_mean, zip(*found))
                print(f"\nBatch {batch}, {label}: geometric mean {ordered:.2f}×, unordered {unordered:.2f}×", end="")
    print()
