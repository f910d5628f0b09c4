"""Loops and conditionals. Each is one step, which runs programs of its own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..backend import layers
from ..errors import ShapeError, UnsupportedError
from .program import Observer, Program, Step
from .scopes import Scope
from .steps import Declared, explain

# Plans some tensors of a scope. The program is to be given the scope's entries and the tensors from outside.
Planner = Callable[[Sequence[str]], Program]


def _input(layer: Any, index: int = 0) -> str:
    if index >= layer.num_inputs or layer.get_input(index) is None:
        raise ShapeError(f"{layer.name} lacks its input {index}; give it with set_input")
    return str(layer.get_input(index).name)


def _output(layer: Any) -> str:
    return str(layer.get_output(0).name)


def _outer(scope: Scope, names: Sequence[str], *programs: Program) -> list[str]:
    given = itertools.chain(names, *(program.given for program in programs))
    entries = set(scope.entries)
    return [name for name in dict.fromkeys(given) if name not in entries]


def conditional_step(scope: Scope, plan: Planner) -> Step:
    if not scope.boundary["CONDITION"]:
        raise ShapeError(f"the conditional behind {scope.exits[0]} has no condition")
    condition = _input(scope.boundary["CONDITION"][0])
    entries = {_output(layer): _input(layer) for layer in scope.boundary["CONDITIONAL_INPUT"]}
    then, otherwise = (plan([_input(layer, side) for layer in scope.boundary["CONDITIONAL_OUTPUT"]]) for side in (0, 1))
    outer = _outer(scope, [condition, *entries.values()], then, otherwise)

    def run(arguments: Sequence[torch.Tensor], observe: Observer | None) -> list[torch.Tensor]:
        values = dict(zip(outer, arguments))
        values |= {entry: values[name] for entry, name in entries.items()}
        return (then if values[condition] else otherwise).run(values, observe)

    return Step(outer, scope.exits, run)


def loop_step(scope: Scope, plan: Planner, plan_body: Planner) -> Step:
    recurrences, iterators, outputs = (scope.boundary[kind] for kind in ("RECURRENCE", "ITERATOR", "LOOP_OUTPUT"))
    limits = {layer.kind.name: _input(layer) for layer in scope.boundary["TRIP_LIMIT"]}
    if not limits:
        raise ShapeError(f"the loop of {outputs[0].name} has no trip limit, so it would never end")
    scans = [layer for layer in outputs if layer.kind.name != "LAST_VALUE"]
    states = [_output(layer) for layer in recurrences]
    for layer in outputs:
        if layer not in scans and _input(layer) not in states:
            raise ShapeError(f"{layer.name} takes a last value, so its input must be a recurrence's output")
    test = plan([limits["WHILE"]] if "WHILE" in limits else [])
    body = plan_body([_input(layer, 1) for layer in recurrences] + [_input(layer) for layer in scans])
    needed = [_input(layer) for layer in recurrences + iterators] + [_input(layer, 1) for layer in scans]
    outer = _outer(scope, needed + ([limits["COUNT"]] if "COUNT" in limits else []), test, body)

    def run(arguments: Sequence[torch.Tensor], observe: Observer | None) -> list[torch.Tensor]:
        values = dict(zip(outer, arguments))
        values |= {state: values[_input(layer)] for state, layer in zip(states, recurrences)}
        count = int(values[limits["COUNT"]]) if "COUNT" in limits else None

        def evaluate(program: Program, trip: int) -> list[torch.Tensor]:
            # Only the iterators that are read advance: the test that ends a loop comes after their last element.
            for layer in iterators:
                if _output(layer) in program.given:
                    values[_output(layer)] = _element(layer, values[_input(layer)], trip, count)
            return program.run(values)

        trips = []
        for trip in itertools.count() if count is None else range(count):
            if not all(evaluate(test, trip)):
                break
            results = evaluate(body, trip)
            for state, layer, result in zip(states, recurrences, results):
                if result.shape != values[state].shape:
                    error = ValueError("a recurrence must keep its shape")
                    raise explain(error, layer.name, [values[state], result])
                values[state] = result
            trips.append(results[len(states) :])
        stacked = {
            layer: _stack(layer, [trip[index] for trip in trips], values[_input(layer, 1)])
            for index, layer in enumerate(scans)
        }
        return [stacked[layer] if layer in stacked else values[_input(layer)] for layer in outputs]

    return Step(outer, scope.exits, run)


def _element(layer: Any, x: torch.Tensor, trip: int, count: int | None) -> torch.Tensor:
    length = x.shape[layer.axis]
    index = (length if count is None else count) - 1 - trip if layer.reverse else trip
    if not 0 <= index < length:
        raise explain(IndexError(f"the loop reads element {index} of axis {layer.axis}"), layer.name, [x])
    return x.select(layer.axis, index)


def _stack(layer: Any, items: list[torch.Tensor], length: torch.Tensor) -> torch.Tensor:
    """The values of all trips. TensorRT leaves the rest of a longer output undefined; here it is zero."""
    if len(items) > length:
        raise ShapeError(f"{layer.name} has length {int(length)}, but its loop made {len(items)} trips")
    if not items:
        item = Declared(layers.inputs(layer)[0])
        if -1 in item.shape:
            raise explain(UnsupportedError("with no trips, its dynamic shape is unknown"), layer.name)
        shape = (*item.shape[: layer.axis], int(length), *item.shape[layer.axis :])
        return torch.zeros(shape, dtype=item.dtype, device=length.device)
    ordered = items[::-1] if layer.kind.name == "REVERSE" else items
    try:
        return torch.stack(ordered + [torch.zeros_like(items[0])] * (int(length) - len(items)), layer.axis)
    except RuntimeError as error:
        raise explain(error, layer.name, items[:1]) from error
