"""Loops and conditionals."""

import pytest
import torch

from trtdsl import errors
from trtdsl.backend import trt


def counted(raw, count):
    loop = raw.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    return loop


def last(loop, initial, update):
    """The last value of a recurrence."""
    state = loop.add_recurrence(initial)
    state.set_input(1, update(state.get_output(0)))
    return loop.add_loop_output(state.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0)


def scan(loop, value, length, kind="CONCATENATE", axis=0):
    layer = loop.add_loop_output(value, getattr(trt.LoopOutput, kind), axis)
    layer.set_input(1, length)
    return layer


def int32(value):
    return torch.tensor(value, dtype=torch.int32)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", ["CONCATENATE", "REVERSE"])
def test_iterators_and_scans(raw, reverse, kind):
    x, count = torch.randn(2, 4), raw.constant(int32(3))
    loop = counted(raw, count)
    item = loop.add_iterator(raw.input(x), 1, reverse).get_output(0)
    expected = x[:, :3].flip(1) if reverse != (kind == "REVERSE") else x[:, :3]
    assert torch.equal(raw.run(scan(loop, item, count, kind, 1)), expected)


@pytest.mark.parametrize(("start", "end"), [(1, 128), (500, 500)])
def test_a_while_loop_tests_before_each_trip(raw, start, end):
    loop = raw.add_loop()

    def double(x):
        loop.add_trip_limit(raw.binary("LESS", x, raw.constant(100)), trt.TripLimit.WHILE)
        return raw.binary("SUM", x, x)

    assert raw.run(last(loop, raw.input(start), double)) == end


def test_no_trips_give_an_empty_scan(raw):
    count = raw.input(int32(0))
    loop = counted(raw, count)
    assert raw.run(scan(loop, loop.add_iterator(raw.input(torch.ones(3, 2))).get_output(0), count)).shape == (0, 2)


def test_an_inner_loop_reads_the_outer_one(raw):
    outer, inner = counted(raw, raw.constant(int32(2))), counted(raw, raw.constant(int32(3)))
    result = last(outer, raw.input(2), lambda x: last(inner, raw.constant(1), lambda y: raw.binary("PROD", x, y)))
    assert raw.run(result) == (2**3) ** 3


def test_a_call_runs_on_each_trip_and_the_loop_is_not_observed(raw):
    placeholder, seen = raw.add_input("placeholder", trt.int64, ()), []

    def update(x):
        raw.call([x], [placeholder], lambda value: [value + 5])
        return placeholder

    result = last(counted(raw, raw.input(int32(3))), raw.input(0), update)
    assert raw.run(result, lambda name, value: seen.append(name)) == 15
    assert seen == [*raw.feeds, result.name]


def test_a_loop_must_not_outrun_its_iterator(raw):
    count = raw.input(int32(4))
    loop = counted(raw, count)
    with pytest.raises(errors.ShapeError, match="element 3 of axis 0"):
        raw.run(scan(loop, loop.add_iterator(raw.input(torch.ones(3))).get_output(0), count))


def test_a_tensor_within_a_loop_has_no_value_outside(raw):
    item = counted(raw, raw.constant(int32(3))).add_iterator(raw.input(torch.ones(3))).get_output(0)
    with pytest.raises(errors.Error, match="within a loop"):
        raw.run(item)


def test_only_the_chosen_branch_runs(raw):
    conditional, condition = raw.add_if_conditional(), raw.input(True)
    conditional.set_condition(condition)
    x = conditional.add_input(raw.input([1.0, 2.0])).get_output(0)
    broken = raw.add_gather(x, raw.input([0, 9]), 0).get_output(0)
    result = conditional.add_output(raw.negate(x), broken)
    assert raw.run(result).tolist() == [-1, -2]
    raw.feeds[condition.name] = torch.tensor(False)
    with pytest.raises(errors.ShapeError, match="index 9"):
        raw.run(result)


def test_a_conditional_within_a_loop(raw):
    def update(x):
        conditional = raw.add_if_conditional()
        conditional.set_condition(raw.binary("LESS", x, raw.constant(5)))
        x = conditional.add_input(x).get_output(0)
        return conditional.add_output(raw.binary("SUM", x, x), raw.binary("SUB", x, raw.constant(1))).get_output(0)

    assert raw.run(last(counted(raw, raw.constant(int32(5))), raw.input(1), update)) == 6
