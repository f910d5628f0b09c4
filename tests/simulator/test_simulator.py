"""Planning, memory, weights, custom nodes and errors."""

import weakref

import numpy as np
import pytest
import torch

from trtdsl import errors
from trtdsl.backend import trt
from trtdsl.backend.datatypes import to_trt
from trtdsl.core import dtypes


def random_fill(raw):
    layer = raw.add_fill((2,), trt.FillOperation.RANDOM_UNIFORM, trt.float32)
    layer.name = "noise"
    return layer


def test_a_chain_deeper_than_the_python_stack(raw):
    x, one = raw.input([0]), raw.constant([1])
    for _ in range(10_000):
        x = raw.binary("SUM", x, one)
    assert raw.run(x).tolist() == [10_000]


def test_a_layer_may_read_one_that_was_added_later(raw):
    x = raw.input([1.0, 2.0])
    first = raw.add_unary(x, trt.UnaryOperation.NEG)
    first.set_input(0, raw.binary("SUM", x, x))
    assert raw.run(first).tolist() == [-2, -4]


def test_only_what_is_wanted_is_computed_or_fed(raw):
    random_fill(raw)
    raw.negate(raw.add_input("unfed", trt.float32, (1,)))
    assert raw.run(raw.negate(raw.input([1.0]))).tolist() == [-1]


def test_observe_sees_each_tensor_once(raw):
    a = raw.negate(raw.input([1.0]))
    b = raw.binary("SUM", a, a)
    seen = []
    raw.run(b, lambda name, value: seen.append((name, value.item())))
    assert seen == [("x0", 1), (a.name, -1), (b.name, -2)]


def test_intermediates_are_freed_after_their_last_use(raw):
    x = raw.input(torch.ones(4))
    for _ in range(20):
        x = raw.negate(x)
    seen, alive = [], []

    def observe(name, value):
        seen.extend([] if name in raw.feeds else [weakref.ref(value)])
        alive.append(sum(reference() is not None for reference in seen))

    raw.run(x, observe)
    assert max(alive) == 2


def test_results_alias_neither_weights_nor_feeds(raw):
    x, weights = raw.input([1.0]), raw.constant([2.0])
    simulator = raw.simulator([x, raw.add_shuffle(x).get_output(0), weights])
    for result in simulator.run(raw.feeds):
        result.zero_()
    assert [result.item() for result in simulator.run(raw.feeds)] == [1, 1, 2]


def test_weights_are_not_copied(raw):
    weights, addresses = torch.ones(8), []
    raw.run(raw.constant(weights), lambda name, value: addresses.append(value.data_ptr()))
    assert addresses == [weights.data_ptr()]


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float8], ids=str)
def test_opaque_weights_come_from_buffers(raw, dtype):
    array = np.array([[1.5, -2]], dtype)
    layer = raw.add_constant((2,), trt.Weights(to_trt(dtype), array.ctypes.data, 2))
    layer.name = "table"
    with pytest.raises(errors.UnsupportedError, match="table.*weights"):
        raw.run(layer)
    raw.graph.buffers["table", "weights"] = array
    assert raw.run(layer).float().tolist() == [1.5, -2]


def test_readable_weights_win_over_buffers(raw):
    layer = raw.add_constant((1,), np.ones(1, np.float32))
    layer.name, raw.graph.buffers["one", "weights"] = "one", np.zeros(1, np.float32)
    assert raw.run(layer).tolist() == [1]


def test_half_precision_rounds_each_layer_but_not_within_one(raw):
    x = raw.input(torch.tensor([60000, 60000, -60000], dtype=torch.float16))
    total = raw.run(raw.add_reduce(x, trt.ReduceOperation.SUM, 1, False))
    assert (total.dtype, total.item()) == (torch.float16, 60000)
    assert raw.run(raw.binary("SUB", raw.binary("SUM", x, x), x)).isinf().all()


def test_a_call_computes_placeholder_inputs_and_cannot_change_its_arguments(raw):
    x, placeholder = raw.input([1.0, 2.0]), raw.add_input("placeholder", trt.float32, (2,))
    raw.call([x], [placeholder], lambda value: [value.mul_(10).double()])
    assert raw.run(raw.binary("SUM", x, placeholder)).tolist() == [11, 22]


def test_a_call_replaces_the_layer_behind_its_outputs(raw):
    noise = random_fill(raw).get_output(0)
    raw.call([], [noise], lambda: [torch.ones(2)])
    assert raw.run(noise).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("results", "error", "message"),
    [([], errors.PluginError, "0 results, not 1"), ([torch.ones(3)], errors.ShapeError, r"\(3,\).*\(2,\)")],
)
def test_a_call_must_give_what_it_declared(raw, results, error, message):
    placeholder = raw.add_input("placeholder", trt.float32, (2,))
    raw.call([], [placeholder], lambda: results)
    with pytest.raises(error, match=message):
        raw.run(placeholder)


def test_calls_that_need_each_other_are_refused(raw):
    placeholder = raw.add_input("placeholder", trt.float32, (2,))
    raw.call([raw.negate(placeholder)], [placeholder], lambda value: [value])
    with pytest.raises(errors.Error, match="cycle"):
        raw.run(placeholder)


def test_what_has_no_rule_is_refused_by_name(raw):
    with pytest.raises(errors.UnsupportedError, match="noise.*RANDOM_UNIFORM"):
        raw.run(random_fill(raw))
    ragged = raw.add_ragged_softmax(raw.input(torch.ones(1, 2, 3)), raw.input(torch.ones(1, 2, 1, dtype=torch.int32)))
    with pytest.raises(errors.UnsupportedError, match="RAGGED_SOFTMAX"):
        raw.run(ragged)


def test_shapes_that_do_not_fit_name_the_layer(raw):
    a, b = raw.input(torch.ones(2), (-1,)), raw.input(torch.ones(3), (-1,))
    layer = raw.add_elementwise(a, b, trt.ElementWiseOperation.SUM)
    layer.name = "residual"
    with pytest.raises(errors.ShapeError, match=r"residual failed on inputs of shape \(2,\), \(3,\)"):
        raw.run(layer)


def test_a_layer_that_tensorrt_rejects_is_an_error(raw):
    with pytest.raises(errors.ShapeError, match="no valid shape"):
        raw.run(raw.binary("SUM", raw.input(torch.ones(2)), raw.input(torch.ones(3))))


def test_indices_out_of_range(raw):
    x = raw.input(torch.ones(3), (-1,))
    with pytest.raises(errors.ShapeError, match="index 3 is out of range"):
        raw.run(raw.add_gather(x, raw.input([0, 3]), 0))
    with pytest.raises(errors.ShapeError, match="from 2 to 3 leaves an axis of length 3"):
        raw.run(raw.add_slice(x, (2,), (2,), (1,)))


def test_an_assertion_runs_although_nothing_reads_it(raw):
    x = raw.input(torch.ones(3), (-1,))
    raw.add_assertion(raw.binary("EQUAL", raw.add_shape(x).get_output(0), raw.constant([3])), "three, please")
    assert raw.run(x).shape == (3,)
    raw.feeds[x.name] = torch.ones(4)
    with pytest.raises(errors.ShapeError, match="^three, please$"):
        raw.run(x)


def test_feeds_are_checked(raw):
    simulator = raw.simulator([raw.negate(raw.input(torch.ones(3)))])
    with pytest.raises(errors.ArgumentError, match="x0"):
        simulator.run({})
    with pytest.raises(errors.ShapeError, match=r"input x0 has shape \(4,\)"):
        simulator.run({"x0": torch.ones(4)})


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_computes_without_tf32(raw):
    layer = raw.add_convolution_nd(raw.input(torch.randn(8, 64, 32, 32)), 64, (3, 3), torch.randn(64 * 64 * 9).numpy())
    before = torch.backends.cudnn.allow_tf32
    torch.testing.assert_close(raw.run(layer, device="cuda").cpu(), raw.run(layer), rtol=0, atol=2e-3)
    assert torch.backends.cudnn.allow_tf32 == before
