"""Shapes that change from call to call: every batch of a range, a stream of lengths, and many threads for long."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
import torch

import trtdsl as td
import zoo
from trtdsl.runtime.footprint import return_freed_memory
from trtdsl.runtime.timing import race

from . import peers, subjects
from .subjects import torch_timer
from .tables import times
from .turns import Job, Measurement

BATCH, LENGTH = td.Dim("batch", 1, 8, 32), td.Dim("length", 1, 64, 256)
MINILM = "all_minilm_l6_v2"
SENTENCES = [td.Input(name, (BATCH, LENGTH), "int64") for name in ("input_ids", "attention_mask")]


def batches(name: str) -> Measurement:
    reference, (array,) = subjects.reference(name), subjects.inputs_for(name, BATCH.max)
    model, (x,) = subjects.ours(name, reference), subjects.on_device([array])
    spec, sizes = td.Input("x", (BATCH, *x.shape[1:])), range(1, BATCH.max + 1)
    engine = td.build(model, spec, precision="fp16", check=False).warm_up()
    static = {
        n: td.build(model, td.Input("x", x[:n].shape), precision="fp16", check=False) for n in (1, 2, 4, 8, 16, 32)
    }
    for n, each in static.items():
        each(x[:n])
    stock = peers.Stock(peers.onnx_plan(name, reference, [array[:2]], [spec]))
    onnx, (expected,) = {n: stock.graph(x[:n]) for n in sizes}, subjects.expected(name, reference, [x])
    yield
    table: list[Any] = [(f"`{name}`, batch", "trtdsl", "Static", "Ratio", "ONNX route", "Ratio", "Pieces", "Errors")]
    for n in sizes:  # not before, since the first call with a batch may time its pieces
        power = min(size for size in static if size >= n)
        calls = subjects.settled(engine, x[:n]), subjects.settled(static[power], x[:power]), onnx[n][0]
        ours, fixed, theirs = race(list(map(torch_timer, calls)), 0.03, 3)
        errors = (f"{subjects.error(result, [expected[:n]]):.0e}" for result in (engine(x[:n]), onnx[n][1]))
        pieces = " + ".join(str(piece.layout.shapes[0][0]) for piece in engine._executor().route((x[:n].shape,)).pieces)
        table.append((n, ours, fixed, times(ours / fixed), theirs, times(theirs / ours), pieces, ", ".join(errors)))
    return table


def _sentences(batch: int, length: int) -> list[torch.Tensor]:
    return subjects.on_device(
        [np.random.default_rng(length).integers(1000, 30000, (batch, length)), np.ones((batch, length), np.int64)]
    )


def _milliseconds(function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> float:
    """The mean by the wall clock, until the last result is ready."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for arguments in calls:
        function(*arguments)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / len(calls)


def lengths() -> Measurement:
    reference, drawn = subjects.reference(MINILM), np.random.default_rng(0).integers(10, 90, 40).tolist()
    engine = td.build(subjects.ours(MINILM, reference), *SENTENCES, precision="fp16", check=False)
    same, stream = [_sentences(8, LENGTH.opt)] * len(drawn), [_sentences(8, length) for length in drawn]
    warmed = engine.warm_up().to().warm_up(*{x[0].shape: x for x in stream}.values())
    plain, lazy = (peers.Stock(engine.serialized.plans[0], strategy) for strategy in ("NONE", "LAZY"))
    ordered = peers.Stock(engine.serialized.plans[0], "NONE", ordered=True)
    stock = peers.Stock(peers.onnx_plan(MINILM, reference, [x.cpu().numpy() for x in same[0]], SENTENCES))
    graphs = {x[0].shape: stock.graph(*x) for x in stream}
    for x in stream:
        expected, (replay, outputs) = subjects.expected(MINILM, reference, x), graphs[x[0].shape]
        replay()
        for result in engine(*x), engine(*x), warmed(*x), plain(*x), ordered(*x), outputs:
            subjects.error(result, expected)
    yield
    routes = {
        "One length": (engine, same),
        "40 random lengths": (engine, stream),
        "The same after `warm_up`": (warmed, stream),
        "The same on one plain context": (plain, stream),
        "The same by the ONNX route, with a graph and specialised kernels for each": (
            lambda ids, mask: graphs[ids.shape][0](),
            stream,
        ),
    }
    with torch.cuda.stream(torch.cuda.Stream()):  # TensorRT synchronizes the default one
        rounds = [[_milliseconds(*route) for route in routes.values()] for _ in range(9)]
        found = dict(zip(routes, map(statistics.median, zip(*rounds))))
        # A process pays less for a shape that any of its contexts has seen, so each gets lengths of its own.
        unseen = [[_sentences(8, length)] for length in np.random.default_rng(0).permutation(range(91, 251)).tolist()]
        rounds = [list(map(_milliseconds, (engine, plain, ordered), unseen[n : n + 3])) for n in range(0, 160, 4)]
        ours, unordered, in_order = map(statistics.median, zip(*rounds))
        found["A new length"] = ours
        found["The same on a plain context with RTX's defaults"] = statistics.median(
            _milliseconds(lazy, x) for x in unseen[3::4]
        )
        found["The same with specialisation off"] = unordered
        found["The same with its kernels kept in order"] = in_order
    rows = [(label, ms, times(ms / found["One length"])) for label, ms in found.items()]
    return [("MiniLM, 8 sentences", "ms", "Against one length"), *rows]


def _memory() -> tuple[float, float]:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    resident = psutil.Process().memory_info().rss
    return resident / 2**20, (total - free) / 2**20


def pictures() -> Measurement:
    sides = [td.Dim(name, 128, 224, 512) for name in ("height", "width")]
    model = zoo.load("resnet18", subjects.reference("resnet18"))
    engine = td.build(model, td.Input("x", (8, 3, *sides)), precision="fp16", check=False).warm_up()
    plain, first = peers.Stock(engine.serialized.plans[0], "NONE"), torch.randn(8, 3, 512, 512, device="cuda")
    subjects.error(engine(first), plain(first))
    x, sizes = torch.randn(8, 3, 320, 384, device="cuda"), np.random.default_rng(0).integers(128, 512, (16, 2))
    unseen = [[(torch.randn(8, 3, *size, device="cuda"),)] for size in sizes.tolist()]
    static = td.build(model, td.Input("x", x.shape), precision="fp16", check=False)
    calls = [subjects.settled(each, x) for each in (static, engine, engine.to().warm_up(x))]
    yield
    found, before = race(list(map(torch_timer, calls)), 0.05), _memory()[0]
    with torch.cuda.stream(torch.cuda.Stream()):
        ours = statistics.median(_milliseconds(engine, call) for call in unseen[:8])
        grown = (_memory()[0] - before) / 8
        theirs = statistics.median(_milliseconds(plain, call) for call in unseen[8:])
    labels = "A static engine", "Height and width from 128 to 512", "The same after `warm_up`"
    new = (f"A new size, which takes {grown:.0f} MiB on the host", ours), ("The same on one plain context", theirs)
    return [("ResNet-18, 8 pictures of 320 by 384", "ms"), *zip(labels, found), *new]


def endurance() -> Measurement:
    """One layer of MiniLM. Of the calls, 97% have one of 256 shapes, and the rest any of 8,192."""
    model, (ids, mask) = zoo.create(MINILM, depth=1).init_random(), _sentences(BATCH.max, LENGTH.max)
    engine = td.build(model, *SENTENCES, precision="fp16", check=False).warm_up()
    network, inputs, expected = td.trace(model, *SENTENCES), {}, {}
    for length in range(1, LENGTH.max + 1):
        host = [x[:, :length].cpu().numpy().copy() for x in (ids, mask)]
        inputs[length], expected[length] = (host, subjects.on_device(host)), network.simulate(*host)
    streams = [torch.cuda.Stream() for _ in range(8)]

    def work(thread: int, step: int, count: int) -> float:
        generator, results, wanted = np.random.default_rng([thread, step]), [], []
        ends = np.where(generator.random((count, 1)) < 0.97, [9, 81], [BATCH.max + 1, LENGTH.max + 1])
        with torch.cuda.stream(streams[thread]):
            for batch, length in generator.integers(np.where(ends == 81, 49, 1), ends).tolist():
                results.append(engine(*(x[:batch] for x in inputs[length][thread % 2])))
                wanted.append(expected[length][:batch])
            found = torch.cat(results).cpu().numpy() if thread % 2 else np.concatenate(results)
        return float(np.linalg.norm(found - np.concatenate(wanted), axis=1).max())  # a row's length is 1

    engine(ids, mask)
    yield
    return_freed_memory()  # what the preparation has left would hide as much growth
    table: list[Any] = [("After calls", "Largest error", "Host MiB, least and most", "Device MiB, least and most")]
    with ThreadPoolExecutor(len(streams)) as pool:
        for fifth in range(5):
            errors, seen = [], []
            for step in range(10 * fifth, 10 * fifth + 10):
                errors += pool.map(work, range(8), itertools.repeat(step), itertools.repeat(250))
                seen.append(_memory())
            if not np.max(errors) < 0.01:
                raise td.Error(f"a result is off by {np.max(errors)}")
            spans = (f"{min(column):.0f} to {max(column):.0f}" for column in zip(*seen))
            table.append((f"{20_000 * (fifth + 1):,}", f"{max(errors):.0e}", *spans))
    return table


def jobs(args: argparse.Namespace) -> list[Job]:
    return [
        Job(batches, ("resnet50",), 20),
        Job(batches, ("yolov8n",), 21),
        Job(lengths, (), 22),
        Job(pictures, (), 18),
        Job(endurance, (), 19),
    ]
