"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from trtdsl.backend import layers
from trtdsl.graph import Graph, View
from trtdsl.graph.copying import copy_nodes

ROOT = Path(__file__).parent.parent


def relative_error(actual, expected):
    actual, expected = (
        np.asarray(x.detach().cpu() if hasattr(x, "detach") else x, np.float64) for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def worst_error(actual, expected):
    """Of one result or several. Python's `max` would pass over a NaN."""
    pairs = [(actual, expected)] if hasattr(expected, "shape") else zip(actual, expected, strict=True)
    return float(np.max([relative_error(*pair) for pair in pairs]))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def python(*arguments, cwd=None, **environment):
    """Runs a new interpreter that can import this checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True)


def live(network, kind=None):
    """The nodes that a network's outputs need, in order."""
    return [node for node in View(network._trace.graph).ordered() if kind in (None, node.kind)]


def simulate_a_copy(graph, wanted, feeds):
    """Some tensors' values, from layers that are emitted again as the pieces of a split network are."""
    from trtdsl.simulator import Simulator

    view, copy = View(graph), Graph()
    view.live = view.upstream(view.makers[tensor] for tensor in wanted if tensor in view.makers)
    copies = {x: copy.raw.add_input(x.name, x.dtype, x.shape) for x in layers.inputs(graph.raw)}
    copy_nodes(view.ordered(), copy.raw, copies)
    copy.buffers = graph.buffers
    return Simulator(View(copy), [copies[tensor] for tensor in wanted]).run(feeds)
