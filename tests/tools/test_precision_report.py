import numpy as np
import pytest

import trtdsl as td
from tests.support import noise, relative_error
from tests.tools.twins import IMAGE, X, port
from trtdsl import nn

ROW = td.Input("x", (2, 8))


def chain(*weights):
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in weights))
    return model.load({f"{index}.weight": weight for index, weight in enumerate(weights)})


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_error_is_that_of_the_output(precision):
    net = td.trace(port(), IMAGE, precision=precision)
    layers = net.raw.num_layers
    report = td.precision_report(net, X)
    assert report.error == pytest.approx(relative_error(net.simulate(X), td.trace(port(), IMAGE).simulate(X)))
    assert not report.overflows and not report.warnings and net.raw.num_layers == layers
    assert [row.path for row in report.rows][:3] == ["stem", "blocks.0.conv1", "blocks.0.relu#1"]


@pytest.mark.parametrize("pattern", ["blocks.0.*2", "blocks.0.conv2"], ids=["folded", "not folded"])
def test_the_module_that_adds_the_error_is_told_from_those_that_pass_it_on(pattern):
    net = td.trace(port(), IMAGE, module_precision={pattern: "bf16"})
    report = td.precision_report(net, X)
    assert report.costliest(1)[0].path == "blocks.0.conv2"
    head = report.rows[-1]
    assert head.own < 1e-6 and head.total > 1e-5


def test_every_module_that_overflows_is_named_and_fp32_cures_it():
    eye, x = np.eye(8, dtype=np.float32), noise(2, 8) * 100
    model = chain(eye * 1000, eye / 1000, eye * 2000, eye / 2000)
    report = td.precision_report(td.trace(model, ROW, precision="fp16"), x)
    assert report.overflows == ["0", "2"] and report.error == np.inf and "Too large for fp16: 0, 2" in str(report)
    assert td.precision_report(td.trace(model, ROW), x).overflows == ["0", "2"]  # a warning before trying fp16
    cured = td.trace(model, ROW, precision="fp16", module_precision={"*": "fp32"})
    assert td.precision_report(cured, x).error < 1e-3


def test_an_overflow_inside_a_module_is_found():
    class Normalize(nn.Module):
        def forward(self, x):
            return x / (x @ x.T).amax(1, keepdim=True).sqrt()

    net = td.trace(nn.Sequential(nn.ReLU(), Normalize()), ROW, precision="fp16")
    assert td.precision_report(net, noise(2, 8) * 1000).overflows == ["1"]


def test_calibration_in_the_wrong_range_shows():
    images = np.random.default_rng(0).random((3, 2, 3, 16, 16), np.float32)
    good, bad = (
        td.precision_report(td.trace(port(), IMAGE, precision="int8", calibration=list(images[:2] * scale)), images[2])
        for scale in (1, 255)
    )
    assert good.error < 0.05 and not good.warnings
    assert bad.error > 10 * good.error
    assert "The input of stem was calibrated for values up to 255, but reaches 1" in str(bad)


def test_it_takes_a_network():
    with pytest.raises(td.ArgumentError, match="network from td.trace"):
        td.precision_report(port(), X)
