"""What pasted models ask of `torch` besides operations."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, python
from trtdsl import nn

MODEL = """
import torch
import torch.fx
import torch.jit
import torch.utils.checkpoint
from torch.cuda.amp import autocast, custom_bwd
from torch.jit import Final, unused
from torch.linalg import vector_norm
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

@autocast(False)
@torch.amp.custom_fwd(device_type="cuda")
@torch.compiler.disable(recursive=False)
def scaled(x, by=1):
    return x * by

@torch.autocast("cuda", dtype=torch.float16, enabled=False)
def forward(x):
    assert x.dtype.is_floating_point and not x.long().dtype.is_floating_point
    assert not (torch.is_autocast_enabled() or torch.compiler.is_compiling() or torch.onnx.is_in_onnx_export())
    torch.cuda.empty_cache()
    with torch.amp.autocast(device_type=x.device.type, enabled=False), torch.cuda.amp.autocast(enabled=False):
        x = checkpoint(scaled, x, by=3, use_reentrant=False)
    x = checkpoint_sequential(torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU()), 2, x, use_reentrant=False)
    return vector_norm(x, dim=1)
"""


@pytest.mark.filterwarnings("ignore")
def test_a_model_with_the_import_swapped():
    theirs, ours, x = {}, {}, noise(2, 3)
    exec(MODEL, theirs)
    exec(MODEL.replace("torch", "trtdsl"), ours)
    found = td.trace(ours["forward"], td.Input("x", x.shape)).simulate(x)
    np.testing.assert_allclose(found, theirs["forward"](torch.tensor(x)).numpy(), rtol=1e-5)


def test_none_of_it_imports_torch():
    code = MODEL.replace("torch", "trtdsl") + "import sys, trtdsl.nn.utils; assert 'torch' not in sys.modules"
    done = python("-c", code)
    assert done.returncode == 0, done.stderr


def test_a_model_always_sees_a_gpu():
    x = td.ones(1)
    assert td.cuda.is_available() and x.is_cuda
    assert x.device == "cuda" == x.device.type == td.device("cuda") and x.device.index is None
    assert (td.device(td.cuda.current_device()).type, td.device("cuda", 1).index) == ("cuda", 1)
    assert x.to(x.device).dtype is td.float32
    td.cuda.synchronize(x.device)
    with pytest.raises(td.UnsupportedError, match="trtdsl.cuda has no 'Stream'"):
        td.cuda.Stream()


@pytest.mark.gpu
def test_synchronize_waits_for_the_gpu():
    x, done = torch.ones(8192, 8192, device="cuda"), torch.cuda.Event()
    for _ in range(5):
        x = x @ x
    done.record()
    td.cuda.synchronize()
    assert done.query()


@pytest.mark.parametrize(("cast", "seen"), [(None, td.float16), (td.float32, td.float32), (torch.float32, td.float32)])
def test_custom_fwd_widens_float_inputs(cast, seen):
    @td.cuda.amp.custom_fwd(cast_inputs=cast)
    def inner(x, index, scale):
        assert (x.dtype, index.dtype, scale) == (seen, td.int64, 2)
        return x

    assert td.trace(lambda x: inner(x, x.long(), scale=2), td.Input("x", (1,)), precision="fp16").outputs


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"])
def test_a_dtype_is_both_torchs_and_numpys(name):
    dtype, real = td.zeros(1, dtype=name).dtype, np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    for attribute in ("is_floating_point", "is_signed", "is_complex", "itemsize"):
        assert getattr(dtype, attribute) == getattr(getattr(torch, name), attribute)
    assert dtype is getattr(td, name) is pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype)
    assert isinstance(dtype, np.dtype) and isinstance(dtype, td.dtype)
    assert dtype == real and real == dtype and dtype == real.type and dtype == name
    assert dtype != np.float64 and np.dtype(np.float64) != dtype and not (dtype != real or real != dtype)
    assert {real: 1}[dtype] == {dtype: 1}[real]
    assert (str(dtype), repr(dtype), f"{dtype}", dtype.name) == (str(real), repr(real), name, name)
    assert (dtype.type, dtype.str, dtype.kind) == (real.type, real.str, real.kind)
    assert (
        np.zeros(3, dtype).dtype == np.ones(3).astype(dtype).dtype == np.dtype(dtype) == np.result_type(dtype) == real
    )
    assert np.issubdtype(dtype, np.integer) == np.issubdtype(real, np.integer)
    assert np.can_cast(dtype, td.float32) == (dtype <= td.float32) == (real <= np.dtype(np.float32))
    assert td.Input("x", (1,), dtype).dtype == real
    if name != "bool":
        limits = td.finfo if dtype.is_floating_point else td.iinfo
        assert limits(dtype).max == limits(real).max


def test_numpy_still_reads_a_tensors_type():
    assert np.result_type(td.ones(1).half()) == np.float16
    assert td.get_default_dtype() is td.float is td.float32


@pytest.mark.parametrize(
    "array", [np.float32([[1.5, -2], [0.25, 3]]), np.float32([1, 20]), np.float32(0.1), np.arange(2000), np.eye(2) > 0]
)
def test_a_constant_prints_as_in_torch(array):
    assert repr(td.tensor(array)).split() == str(td.tensor(array)).split() == repr(torch.tensor(array)).split()


def test_numpys_own_format_changes_nothing():
    with np.printoptions(formatter={"float_kind": "{:11.5g}".format}):
        assert repr(td.tensor([1.5, 2])) == "tensor([1.5000, 2.0000])"


def test_what_other_tensors_print():
    assert repr(td.ones(2, dtype=td.bfloat16)) == "tensor([1., 1.], dtype=bfloat16)"
    assert repr(td.ones(0, 3)) == "tensor([], size=(0, 3))"
    assert repr(nn.Parameter(np.ones(2))) == "Parameter containing:\ntensor([1., 1.])"
    assert repr(nn.Linear(4, 2).weight) == "Parameter((2, 4), float32, never loaded)"
    assert len(repr(nn.Linear(512, 512).init_random().weight)) < 600
    seen = []
    td.trace(lambda x: seen.append(repr(x)) or x + 1, td.Input("x", (2, 3)))
    assert seen == ["Tensor((2, 3), float32)"]
    x = td.ones(2, 2)
    flat = x.flatten()
    x += 1
    assert repr(flat) == "Tensor((4,), float32, outdated by a write)"


def test_errors_name_a_constant_without_its_values():
    with pytest.raises(td.Error, match=r"got Tensor\(\(30, 30\), float32\);"):
        td.ones(4).view(td.ones(30, 30), 1)
