"""`Network`: looking at it changes nothing, and it takes its options in either form."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

import trtdsl as td
from tests.plugins.nodes import Add
from tests.released import models
from tests.support import ROOT, noise
from trtdsl import backend, nn
from trtdsl.backend import trt
from trtdsl.builder import BuildKeywords
from trtdsl.graph.fingerprint import fingerprint
from trtdsl.network.network import TraceKeywords

X = noise(2, 3, 16, 16)


class Others(nn.Module):
    """Returns what no layer holds in that type: bytes, a mask, a constant, and its own input."""

    def forward(self, x):
        return x.abs().to(td.uint8), td.where(x > 0, x > 1, x < -1), td.arange(3), x


def mixed():
    block = nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.GELU())
    return nn.Sequential(block, Add(1), block, Add(2), nn.Conv2d(3, 3, 1), Others()).init_random()


NETWORKS = {
    "rewritten": lambda: td.trace(models.filled(models.Small()), models.SPEC, precision="fp16"),
    "quantized": lambda: td.trace(models.filled(models.Twice()), models.SPEC, precision="fp8", calibration=[X]),
    "split": lambda: td.trace(mixed(), models.SPEC, precision="bf16", module_precision={"4": "fp32"}),
}


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_looking_and_building_leave_a_network_as_it_was(make):
    network = make()

    def state():
        return fingerprint(network._trace.graph), network.raw.num_layers, network.raw.num_inputs, network.outputs

    before, first = state(), network.build()
    assert state() == before and before[0].whole
    for row in network.summary().rows:
        calls = int(row.note.split()[0]) if row.note.endswith("calls") else 1
        for number in range(calls):
            network.fetch(f"{row.path}#{number + 1}", X)
    network.draw()._repr_html_(), network._repr_html_(), repr(network), network.simulate(X)
    td.compare(network, network, X), td.precision_report(network, X)
    assert state() == before
    again = network.build()
    assert again.from_cache and again.serialized.plans == first.serialized.plans


def test_fetch_gives_each_result_in_its_own_type():
    network = td.trace(nn.Sequential(Others()), models.SPEC, precision="fp16")
    x = X.astype(np.float16).astype(np.float32)
    expected = np.abs(x).astype(np.uint8), np.abs(x) > 1, np.arange(3), x
    for actual, wanted in zip(network.fetch("0", x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_build_takes_options_or_keywords_or_both():
    network, options = td.trace(td.sin, td.Input("x", (5, 7))), td.BuildOptions(workspace="3M", cache=False)
    network.build(workspace=3 * 2**20)
    assert not network.build(options).from_cache
    assert network.build(options, cache=True).from_cache
    with pytest.raises(td.ArgumentError, match="no build option 'worksapce'"):
        network.build(options, worksapce=1)
    with pytest.raises(td.ArgumentError, match="BuildOptions or keywords, but got a dict"):
        network.build({"cache": False})


def test_checkers_know_the_same_keywords_as_the_code():
    assert BuildKeywords.__annotations__ == {field.name: field.type for field in dataclasses.fields(td.BuildOptions)}
    parameters = inspect.signature(td.trace).parameters.values()
    assert TraceKeywords.__annotations__ == {p.name: p.annotation for p in parameters if p.kind == p.KEYWORD_ONLY}


def test_only_the_back_end_asks_which_tensorrt_is_loaded():
    sources = {path for package in ("trtdsl", "zoo") for path in (ROOT / package).rglob("*.py")}
    asking = {path for path in sources if re.search(r"is_rtx|backend\.(name|version)\(", path.read_text())}
    assert [path.relative_to(ROOT).as_posix() for path in asking] == [
        backend.__name__.replace(".", "/") + "/__init__.py"
    ]


def test_a_layer_may_be_renamed_at_any_time(runner):
    def model(x):
        layer = x.network.raw.add_unary(x.raw, trt.UnaryOperation.NEG)
        y = x.network.wrap(layer)
        layer.name = "mine"
        return td.functional.gelu(y)

    network = td.trace(model, td.Input("x", (1,)), precision="fp16")
    network.raw.get_layer(0).name = "first"
    assert [row.path for row in network.summary().rows][:2] == ["first", "mine"]
    assert runner(network)(np.float32([-9])).tolist() == [9]
