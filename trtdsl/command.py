"""The options that `python -m zoo` and `python -m trtdsl build` share, for any script that builds a model."""

import argparse
import errno
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import cuda, display
from .builder import BuildOptions
from .checkpoints.hub import hub_id
from .core.paths import as_path
from .core.signature import Dim, Input, corner, dims_of
from .errors import ArgumentError, CalibrationError, CheckpointError, Error
from .frontends import onnx
from .frontends.precision import FLOATS, QUANTIZED
from .graph.weights import unsound
from .network import Network, from_onnx, trace
from .runtime import Engine, files
from .runtime.timing import sample_inputs
from .tools.comparison import Comparison, compare

__all__ = ["Result", "add_options", "dim", "execute", "guarded", "hub_id", "renaming"]
_ONCE = ("tune", "kernels", "check", "store_expected")  # not for the engine that --verify builds to see inside
_FLAGS = {"entry=": "entry= is --entry NAME", "rename=": "rename= is --rename REGEX=NEW, or --drop REGEX"}


@dataclass(frozen=True)
class Result:
    """What `execute` made. `engine` is None unless the options called for one."""

    network: Network
    engine: Engine | None


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `execute` reads, and those for the weights and the batch, which are the caller's job."""
    add = parser.add_argument_group("what to do").add_argument
    add("--build", action="store_true", help="build an engine and save it")
    add("--output", "-o", metavar="FILE", help="where to save it (default: NAME.plan); implies --build")
    add("--summary", action="store_true", help="print the modules, with shapes, parameters and FLOPs")
    add("--verify", action="store_true", help="check each module's result, and fail if one diverges")
    add("--bench", action="store_true", help="time the engine (needs a GPU)")
    add("--profile", action="store_true", help="time each fused layer (needs a GPU)")

    weights = parser.add_argument_group("weights")
    add = weights.add_mutually_exclusive_group().add_argument
    add("--weights", metavar="SOURCE", help="a checkpoint file, a folder or a Hugging Face id")
    add("--random-weights", action="store_true", help="use seeded random weights, for timing")
    weights.add_argument("--entry", metavar="NAME", help="which state dict of the checkpoint to use, such as ema")
    add = weights.add_argument
    add("--drop", action="append", default=[], metavar="REGEX", help="leave out the keys that match; may be repeated")
    add(
        "--rename",
        action="append",
        default=[],
        metavar="REGEX=NEW",
        help="replace a part of the checkpoint's keys, as in '^head=fc'; may be repeated",
    )

    add = parser.add_argument_group("network").add_argument
    add("--precision", choices=[*FLOATS, *QUANTIZED], default="fp16", help="default: %(default)s")
    add(
        "--module-precision",
        action="append",
        default=[],
        metavar="PATTERN=PRECISION",
        help="another precision for some modules, such as 'layer4.*=fp32'; may be repeated",
    )
    add("--calibration", metavar="PATH", help="for int8 and fp8: a folder of real inputs, or a saved Calibration")
    add("--batch", default="1", metavar="SIZE", help="a number, or min:opt:max (default: %(default)s)")

    add = parser.add_argument_group("builder").add_argument
    add("--workspace", metavar="SIZE", help="the limit on scratch memory, such as 512M")
    add("--target", action="append", default=[], metavar="GPU", help="such as sm89 or current; may be repeated")
    add("--tune", action="store_true", help="time the optional rewrites on this GPU, and keep the fastest")
    add("--kernels", action="store_true", help="use trtdsl's own kernels where they are faster on this GPU")
    add("--no-check", action="store_true", help="don't run the new engine against the simulator")
    add("--store-expected", action="store_true", help="save results with the engine, for `trtdsl check` on other GPUs")
    add("--no-cache", action="store_true", help="build even if the engine cache holds this engine")
    add("--device", type=int, default=0, metavar="INDEX", help="the GPU to use (default: %(default)s)")


def dim(name: str, text: str | int) -> int | Dim:
    """A size from the command line: "8" is fixed, and "1:8:32" is a Dim's min, opt and max."""
    parts = str(text).split(":")
    if len(parts) not in (1, 3) or not all(part.strip().isdecimal() and int(part) for part in parts):
        raise ArgumentError(f"{name} must be a positive number, or min:opt:max as in 1:8:32, but got {text!r}")
    return int(parts[0]) if len(parts) == 1 else Dim(name, *map(int, parts))


def renaming(args: argparse.Namespace) -> Callable[[str], str | None] | None:
    """The `rename` for loading weights that --drop and --rename stand for, or None if neither is given."""
    if wrong := [text for text in args.rename if "=" not in text]:
        raise ArgumentError(f"--rename takes REGEX=NEW, such as '^head=fc', but got {wrong[0]!r}")

    def rename(key: str) -> str | None:
        try:
            if any(re.search(pattern, key) for pattern in args.drop):
                return None
            for pattern, _, new in (text.rpartition("=") for text in args.rename):
                key = re.sub(pattern, new, key)
        except re.error as error:
            raise ArgumentError(
                f"--drop and --rename take regular expressions; {error.pattern!r} has: {error}"
            ) from None
        return key

    return rename if args.drop or args.rename else None


def execute(
    args: argparse.Namespace,
    model: Callable[..., Any] | onnx.Source,
    inputs: Sequence[Input],
    *,
    name: str,
    batches: Callable[[Path], Iterable[Any]] | None = None,
    reference: Callable[[], Any] | None = None,
    sample: Sequence[Any] | None = None,
    notes: Mapping[str, Any] | None = None,
    nodes: onnx.Operators | None = None,
) -> Result:
    """Traces a model whose weights are loaded, then does what the options of `add_options` ask for.

    `batches(folder)` yields calibration batches. `--verify` runs the arrays in `sample`, or noise, and compares with
    the torch model that `reference()` returns, or else with the fp32 network, and then says that this checks neither
    the architecture nor the weights. `notes` are saved with the engine. The model may be an ONNX file, and
    `nodes` are then as for `td.from_onnx`.
    """
    options: dict[str, Any] = {
        "workspace": args.workspace,
        "targets": [target for text in args.target for target in text.split(",")],
        "tune": args.tune,
        "kernels": args.kernels,
        "check": not args.no_check,
        "store_expected": args.store_expected,
        "cache": not args.no_cache,
        "device": args.device,
    }
    # Whatever is going to be refused should be refused before a calibration or a build.
    BuildOptions().changed(options)
    saves, path = args.build or args.output, args.output or f"{name}.plan"
    if saves:
        _check_output(path, args)
    if args.bench or args.profile:
        cuda.device(args.device)
    modules = dict(map(_exception, args.module_precision))
    calibration = _calibration(args.calibration, {args.precision, *modules.values()}, batches)
    tracing = {"precision": args.precision, "module_precision": modules, "calibration": calibration}
    network = trace(model, *inputs, **tracing) if callable(model) else from_onnx(model, *inputs, nodes=nodes, **tracing)

    if args.summary:
        print(network.summary())
    if saves or args.verify or args.bench or args.profile:
        _check_size(inputs)
    elif args.summary:
        return Result(network, None)
    if fault := unsound(network._trace):
        raise CheckpointError(fault)
    engine, start, verified = None, time.perf_counter(), network
    if args.verify:  # before saving, so that a wrong network is never saved
        arrays = tuple(sample_inputs(inputs) if sample is None else sample)
        if cuda.has_gpu() and not args.no_check:
            engine, verified = network._build(BuildOptions().changed(options | {"check": [arrays]}))
        seconds = time.perf_counter() - start
        _verify(verified, reference, arrays, options)
    if not (saves or args.bench or args.profile):
        return Result(network, None)
    if engine is None:
        start = time.perf_counter()
        engine = network.build(**options)
        seconds = time.perf_counter() - start
    engine.notes.update(notes or {})
    if saves:
        how = "from the engine cache" if engine.from_cache else f"built in {seconds:.1f} s"
        engine.save(path)
        print(f"Saved {name} to {path} ({how})\n{engine}\n{engine.verdict}")
    if args.bench:
        print(display.speed(engine.inputs, sample_inputs(engine.inputs), engine.benchmark()))
    if args.profile:
        print(engine.profile())
    return Result(network, engine)


def _check_output(output: str, args: argparse.Namespace) -> None:
    """Only an engine may be replaced, or a file that is empty or named like a plan and isn't given as an input."""
    files.check_destination(output)
    path = as_path(output).resolve()
    if not path.exists() or files.is_engine(path):
        return
    for option, value in vars(args).items():
        for item in value if isinstance(value, list) else [value]:
            given = os.path.expanduser(item) if isinstance(item, str | os.PathLike) and option != "output" else ""
            if os.path.exists(given) and path.samefile(given):
                flag = f"--{option.replace('_', '-')}"
                raise ArgumentError(f"saving to {output} would replace the file given as {flag}; choose another -o")
    if path.stat().st_size and path.suffix.lower() not in files.SUFFIXES:
        raise ArgumentError(f"saving to {output} would replace {path}, which is no engine; choose another -o")


def _check_size(inputs: Sequence[Input]) -> None:
    """Inputs so large are a slip of the hand, and TensorRT's builder can crash on them."""
    sizes = corner(dims_of(inputs), "opt")
    if (total := sum(math.prod(spec.at(sizes)) * spec.dtype.itemsize for spec in inputs) / 2**30) > 64:
        raise ArgumentError(f"the inputs alone would take {total:,.0f} GiB; lower --batch, or their other sizes")


def _exception(text: str) -> tuple[str, str]:
    pattern, equals, precision = text.rpartition("=")
    if not equals:
        raise ArgumentError(f"--module-precision takes PATTERN=PRECISION, such as fc=fp32, but got {text!r}")
    return pattern, precision


def _calibration(source: str | None, precisions: set[str], batches: Any) -> Any:
    if bool(precisions & set(QUANTIZED)) != (source is not None):
        raise CalibrationError("int8 or fp8 and --calibration go together; give it a folder of real inputs")
    if source is None or not (folder := as_path(source)).is_dir():
        return source
    if batches is None:
        raise CalibrationError("this command can't read a folder; give --calibration a saved td.Calibration")
    return batches(folder)


def _verify(network: Network, reference: Any, sample: Sequence[Any], options: dict[str, Any]) -> None:
    if reference is None:
        # With no rewrites, so that even an fp32 network is compared with something other than itself.
        expected = network.retrace(precision="fp32", module_precision=None, calibration=None, rewrites=False)
    else:
        expected = reference()
    on = "engine" if cuda.has_gpu() else "simulator"
    comparison = compare(network, expected, *sample, on=on, build=options | dict.fromkeys(_ONCE, False))
    if reference is None:
        comparison = replace(comparison, verdict=_without_reference(comparison, network.precision))
    print(comparison)
    if not comparison.ok:
        raise Error(f"verification failed at {comparison.first or 'the output'}")


def _without_reference(comparison: Comparison, precision: str) -> list[str]:
    """The verdict on a network that was held against itself, which mustn't read as if the model were right."""
    lines = list(comparison.verdict)
    if comparison.ok:
        output = comparison.rows[-1].error
        lines[0] = f"Precision and rewrites change the output by {output:.1e}, which is within the tolerance"
    return [
        f"There is no independent reference, so the {precision} network was compared with its own plain fp32 form",
        *lines,
        "NOT VERIFIED: the architecture and the weights. A mistake in either would be on both sides",
    ]


def guarded(function: Callable[[], Any]) -> int:
    """Runs a command and returns its exit code.

    A td.Error, Ctrl-C, or a lack of memory or disk space gives a short message, not a traceback.
    """
    try:
        try:
            code = function()
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        _drop_output()
        return 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _drop_output()
        return _failed(f"Can't write {error.filename or 'the output'}: {error.strerror}")
    except Error as error:
        return _failed(f"{type(error).__name__}: {error}{_as_flags(error)}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("(can't allocate|out of|not enough) memory", str(error)):
            raise  # torch has no class for it on the host
        return _failed("Out of memory; lower --batch, or the inputs' other sizes")
    except KeyboardInterrupt:
        print("Interrupted", file=sys.stderr)
        return 130
    return code if isinstance(code, int) else 0


def _as_flags(error: Error) -> str:
    """Advice on loading names Python's arguments."""
    named = [text for word, text in _FLAGS.items() if isinstance(error, CheckpointError) and word in str(error)]
    return f"\nOn the command line, {'; '.join(named)}" if named else ""


def _failed(message: str) -> int:
    print(message, file=sys.stderr)
    return 1


def _drop_output() -> None:
    """Drops what can't be written, or Python would flush it and fail again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
