"""Nodes with CUDA source, in the simulator and on the GPU."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, TOLERANCE, Add, Repeat, Reverse, SumAndProduct, residual_pair
from tests.support import noise, python, relative_error
from trtdsl import nn


@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_node_between_convolutions_with_a_skip_matches_torch(runner, precision):
    model, twin = residual_pair()
    run = runner(td.trace(model, td.Input("image", (BATCH, 3, 9, 7)), precision=precision))
    images = noise(4, 3, 9, 7) * 3
    expected = twin(torch.from_numpy(images))
    together = run(images)
    for index in range(4):
        assert relative_error(together[index], expected[index]) < TOLERANCE[precision]
        assert relative_error(run(images[index : index + 1])[0], together[index]) < TOLERANCE[precision]


def test_lengths_that_fill_no_whole_vector_or_block(runner):
    run = runner(td.trace(Add(0.5), td.Input("x", (td.Dim("n", min=1, opt=8, max=5000),))))
    for length in (1, 3, 4, 1023, 1025, 4099):
        np.testing.assert_array_equal(run(noise(length)), noise(length) + 0.5)


def test_several_inputs_broadcast_into_several_outputs(runner):
    rows = td.Dim("rows", min=1, opt=2, max=8)
    run = runner(td.trace(SumAndProduct(), td.Input("a", (BATCH, 1, 5)), td.Input("b", (rows, 1))))
    for a, b in (noise(3, 1, 5), noise(7, 1, seed=1)), (noise(2, 1, 5), noise(1, 1, seed=1)):
        total, product = run(a, b)
        np.testing.assert_array_equal(total, a + b)
        np.testing.assert_array_equal(product, a * b)


@pytest.mark.gpu
def test_dynamic_sizes_that_do_not_broadcast_are_refused():
    def model(a, b):
        return SumAndProduct()(a, b)[0]

    engine = td.build(model, td.Input("a", (BATCH,)), td.Input("b", (td.Dim("other", min=1, opt=2, max=8),)))
    with pytest.raises(td.ShapeError, match=r"\(3,\).*\(2,\)"):
        engine(noise(3), noise(2))
    np.testing.assert_array_equal(engine(noise(3), noise(1)), noise(3) + noise(1))


def test_weights_come_from_the_state_dict(runner):
    class Affine(td.CustomNode):
        elementwise = "y = x * weight + bias;"

        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(td.zeros(3, 1))
            self.register_buffer("bias", td.zeros(5))

        def reference(self, x, weight, bias):
            return x * weight + bias

    model, spec = nn.Sequential(Affine()), td.Input("x", (BATCH, 3, 5))
    with pytest.raises(td.CheckpointError, match="0.weight"):
        td.trace(model, spec).build()
    weight, bias, x = noise(3, 1, seed=1), noise(5, seed=2), noise(2, 3, 5)
    run = runner(td.trace(model.load({"0.weight": weight, "0.bias": bias}), spec))
    assert relative_error(run(x), x * weight + bias) < 1e-6


def test_attributes_of_every_kind_reach_the_kernel(runner):
    class Attributes(td.CustomNode):
        min: float  # also the name of a CUDA function
        n_: int
        steps: tuple
        text: str
        on: bool = True
        top: float = float("inf")
        unknown: float = float("nan")
        tiny: float = 1e-60
        elementwise = """
        y = fminf(fminf(x, top), unknown) + 1 / min + n_ + steps[1] + tiny + on;
        for (int i = 0; text[i]; ++i) y += (unsigned char)text[i];
        """

        def reference(self, x):
            return x + 1 / self.min + self.n_ + self.steps[1] + self.on + sum(self.text.encode())

    text = '"; }\n#error ünïcode \\ */ ??/'
    run = runner(td.trace(Attributes(2, np.int64(3), (1, 0.25), text=text), td.Input("x", (2,))))
    np.testing.assert_array_equal(run(np.float32([0, 1])), np.float32([0, 1]) + 4.75 + sum(text.encode()))


def test_integer_and_bool_tensors(runner):
    class Compare(td.CustomNode):
        output_names = ("larger", "successor")
        elementwise = "larger = x > count; successor = count + 1;"

        def outputs(self, x, count):
            return td.Spec(x.shape, "bool"), td.Spec(x.shape, count.dtype)

        def reference(self, x, count):
            return x > count, count + 1

    run = runner(td.trace(Compare(), td.Input("x", (5,)), td.Input("count", (5,), "int64"), precision="fp16"))
    larger, successor = run(np.float32([1, 1, 1, 5, 5]), np.int64([0, 1, 2**40, 4, -7]))
    assert larger.tolist() == [True, False, False, True, True]
    assert successor.tolist() == [1, 2, 2**40 + 1, 5, -6]


def test_an_output_shape_computed_from_a_dynamic_input(runner):
    network = td.trace(lambda x: Repeat(3)(x).flatten() * 2, td.Input("x", (BATCH, 5)), precision="fp16")
    assert network.outputs[0].shape == ("15*batch",)
    run = runner(network)
    for batch in (1, 8):
        assert relative_error(run(noise(batch, 5)), np.tile(noise(batch, 5), (3, 1)).ravel() * 2) < 1e-3


def test_workspace_and_large_shared_memory(runner):
    run = runner(td.trace(Reverse(), td.Input("x", (BATCH, 70))))
    np.testing.assert_array_equal(run(noise(5, 70)), noise(5, 70)[:, ::-1])


def test_a_redefined_class_gets_its_new_kernel_despite_the_caches(runner):
    def cell(factor):
        class Scale(td.CustomNode):
            elementwise = f"y = x * {factor};"

            def reference(self, x):
                return x * factor

        return runner(td.trace(Scale(), td.Input("x", (3,))), cache=True)

    old, new = cell(2), cell(3)
    np.testing.assert_array_equal(new(noise(3)), noise(3) * 3)
    np.testing.assert_array_equal(old(noise(3)), noise(3) * 2)


def test_compiling_leaves_the_locale_alone():
    script = """
import locale
from trtdsl import cuda
from trtdsl.plugins import nvrtc
before = locale.getpreferredencoding(False)
nvrtc.compile_source("#include <cuda_bf16.h>", "empty", 80)
assert locale.getpreferredencoding(False) == before
assert nvrtc.version() // 1000 == cuda.bindings_version() // 1000
"""
    done = python("-c", script, TRTDSL_CACHE_GB="0")
    assert done.returncode == 0, done.stderr


def test_a_thread_that_outlives_the_main_one_can_compile():
    script = """
import threading
from trtdsl.plugins import nvrtc

def serve():
    threading.main_thread().join()
    print(nvrtc.compile_source("", "empty", 80)[1:4].decode())

threading.Thread(target=serve).start()
"""
    done = python("-c", script, TRTDSL_CACHE_GB="0")
    assert done.stdout.strip() == "ELF", done.stderr
