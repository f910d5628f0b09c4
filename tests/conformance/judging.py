"""Runs one sample in torch and in trtdsl, and says how they compare."""

import traceback
import warnings

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import trtdsl as td
from tests.ops.harness import TOLERANCE, Case, difference
from tests.support import live
from trtdsl.core import dtypes
from trtdsl.core.signature import leaves
from trtdsl.ops.spectral import Complex

OUTCOMES = "equal", "as exact", "both raise", "refused", "only torch raises", "left out", "wrong", "bare exception"
EQUAL, AS_EXACT, BOTH_RAISE, REFUSED, TORCH_RAISES, LEFT_OUT, WRONG, BARE = OUTCOMES
_LACKED = torch.float64, torch.int16, torch.complex64, torch.complex128
_UNINITIALISED = "empty", "empty_like", "new_empty"
_SORTING = "sort", "argsort", "topk"
_PRODUCTS = "CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY"  # which a GPU computes with TF32's error


def _operation(sample):
    return sample.name.split()[0].partition("[")[0].rpartition(".")[2]


def _reason_to_leave_out(sample):
    if any(isinstance(value, PackedSequence) for value in sample.args):
        return "a packed sequence"
    for value in tree_leaves((sample.args, sample.kwargs)):
        if isinstance(value, complex) or (isinstance(value, torch.Tensor) and value.dtype in _LACKED):
            return "data of a type that TensorRT lacks"
    return None


def _flat(result):
    """torch's named tuples are flattened as plain ones, and a complex result is its two parts."""
    if isinstance(result, Complex) or (isinstance(result, torch.Tensor) and result.is_complex()):
        return [result.real, result.imag]
    return [x for x in leaves(tuple(result) if isinstance(result, tuple) else result) if x is not None]


def _with_torch(sample, floats=torch.float32):
    def copy(x):
        return x.detach().to(floats if x.dtype == torch.float32 else x.dtype, copy=True)

    args, kwargs = tree_map_only(torch.Tensor, copy, (sample.args, sample.kwargs))
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [torch.as_tensor(x) for x in _flat(sample.function(torch)(*args, **kwargs))]


def _with_trtdsl(sample, mode, engine):
    """The results, their types before they became outputs, and the tolerance."""
    values, form = tree_flatten((sample.args, sample.kwargs))
    places = [place for place, value in enumerate(values) if isinstance(value, torch.Tensor)]
    data = [values[place].detach() for place in places]
    inputs = data[: {"inputs": len(data), "mixed": 1, "constants": 0}[mode]]
    function, types = sample.function(td), []

    def model(*tensors):
        given = dict(zip(places, [*tensors, *map(td.tensor, data[len(tensors) :])]))
        args, kwargs = tree_unflatten([given.get(place, value) for place, value in enumerate(values)], form)
        results = [x if isinstance(x, td.Tensor) else td.tensor(x) for x in _flat(function(*args, **kwargs))]
        types.extend(x.dtype for x in results)
        return results

    if mode == "constants":
        return [x.numpy() for x in model()], types, TOLERANCE["fp32"]
    network = td.trace(model, *(td.Input(f"x{index}", x.shape, x.dtype) for index, x in enumerate(inputs)))
    arrays = [np.array(dtypes.to_numpy(x), order="C") for x in inputs]
    if not engine:
        return network.simulate(*arrays), types, TOLERANCE["fp32"]
    tolerance = Case.tf32 if any(node.kind in _PRODUCTS for node in live(network)) else TOLERANCE["fp32"]
    return network.build(cache=False, check=False)(*arrays), types, tolerance


def _picked(sample, indices):
    """The values that a sort's indices pick, since equal ones come in any order. It holds no index twice."""
    place, x = 2 if _operation(sample) == "topk" else 1, sample.args[0].numpy()
    axis = sample.kwargs.get("dim", sample.args[place] if len(sample.args) > place else -1)
    x, index = np.atleast_1d(x, indices)
    repeats = np.diff(np.sort(index, axis), axis=axis) == 0
    return np.take_along_axis(x, index, axis).reshape(indices.shape) if not repeats.any() else indices


def _fault(sample, results, types, tolerance, expected):
    if len(results) != len(expected):
        return f"gives {len(results)} results, not {len(expected)}"
    for number, (have, dtype, want) in enumerate(zip(map(np.asarray, results), types, map(dtypes.to_numpy, expected))):
        if (dtype, have.shape) != (want.dtype, want.shape):
            return f"result {number} is {dtype} {have.shape}, not {want.dtype} {want.shape}"
        if _operation(sample) in _SORTING and number == len(expected) - 1:
            have, want = _picked(sample, have), _picked(sample, want)
        if _operation(sample) not in _UNINITIALISED and (text := difference(have, want, tolerance, sample.scale)):
            return f"result {number} {text}"
    return None


def _is_as_exact(sample, results, types, expected):
    """On large images torch's float32 coordinates round by more than the tolerance. Then float64 is the judge."""
    if _operation(sample) != "interpolate" or (types, results[0].shape) != ([np.float32], expected[0].shape):
        return False
    (exact,) = _with_torch(sample, torch.float64)
    ours, theirs = (np.abs(np.asarray(x) - exact.numpy()).max() for x in (results[0], expected[0]))
    return ours <= 2 * theirs


def judge(sample, engine=False):
    """The outcome and its reason, by what the tensors are: "inputs", "constants", or "mixed", with one input."""
    several = sum(isinstance(value, torch.Tensor) for value in tree_leaves((sample.args, sample.kwargs))) > 1
    modes = ["inputs"] + ["mixed"] * several + ["constants"] * (not engine)
    if reason := _reason_to_leave_out(sample):
        return dict.fromkeys(modes, (LEFT_OUT, reason))
    try:
        expected = _with_torch(sample)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError) as error:
        expected, engine = error, False  # an engine doesn't check the range of an index
    return {mode: _outcome(sample, mode, engine, expected) for mode in modes}


def _outcome(sample, mode, engine, expected):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # numpy's, which torch doesn't give
            results, types, tolerance = _with_trtdsl(sample, mode, engine)
    except td.Error as error:
        failed = isinstance(error, td.BuildError | td.EngineError)  # TensorRT's own words are no clear refusal
        outcome = BOTH_RAISE if isinstance(expected, Exception) else WRONG if failed else REFUSED
        return outcome, f"{type(error).__name__}: {str(error).splitlines()[0]}"
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return BARE, f"{type(error).__name__}: {error} ({where.name}, line {where.lineno})"
    if isinstance(expected, Exception):
        return TORCH_RAISES, str(expected).partition("\n")[0]
    if fault := _fault(sample, results, types, tolerance, expected):
        return AS_EXACT if _is_as_exact(sample, results, types, expected) else WRONG, fault
    return EQUAL, ""


def describe(sample):
    """The call's arguments, with each tensor as its type and shape."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}", (sample.args, sample.kwargs)
    )
    return ", ".join([*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())])
