import numpy as np
import pytest

import trtdsl as td
from tests.plugins.nodes import HardSwish, SumAndProduct
from tests.support import noise
from trtdsl.tools.check_node import mismatch


@pytest.mark.gpu
def test_right_kernels_pass():
    assert td.check_node(HardSwish(), noise(5, 33) * 4, precision="bf16") < 0.1
    assert td.check_node(SumAndProduct(), noise(5, 1), noise(3).astype(np.float64)) < 1e-6


@pytest.mark.gpu
def test_a_wrong_kernel_is_shown_where_it_differs():
    class Forgetful(td.CustomNode):
        elementwise = "y = x;"

        def reference(self, x):
            return x.clamp(max=9)

    with pytest.raises(td.PluginError, match=r"(?s)Forgetful.*2 of 12.*\[2:3, 2:4\].*\(2, 3\).* 11.0.* 9.0"):
        td.check_node(Forgetful(), np.arange(12.0).reshape(3, 4))


@pytest.mark.skipif(td.has_gpu(), reason="there is a GPU")
def test_it_never_passes_without_a_gpu():
    with pytest.raises(td.DeviceError, match="needs a GPU"):
        td.check_node(HardSwish(), noise(3))


def test_it_takes_values_and_a_float_precision():
    with pytest.raises(td.ArgumentError, match="sample values"):
        td.check_node(HardSwish(), td.Input("x", (3,)))
    with pytest.raises(td.ArgumentError, match="fp8"):
        td.check_node(HardSwish(), noise(3), precision="fp8")
    with pytest.raises(td.CalibrationError, match="no custom node with qint8"):
        td.check_node(HardSwish(), noise(3), precision="int8")


@pytest.mark.parametrize(
    ("actual", "expected", "report"),
    [
        ([1.00001, np.nan, np.inf, 1e-6], [1, np.nan, np.inf, 0], None),
        ([], [], None),
        ([1, np.nan], [1.0, 2], "1 of 2 values differ, all within [1:2]; at (1,) the kernel gives nan"),
        ([5, 1.0], [np.inf, 1], "at (0,)"),
        ([2e-9, 3e-9], [1e-9, 1e-9], "2 of 2"),
        ([2**60], [2**60 + 1], "1 of 1"),
        ([True, True], [True, False], "at (1,)"),
        (1.0, 2.0, "1 of 1"),
        ([1.0], [1.0, 1.0], "shape is (1,)"),
    ],
)
def test_what_counts_as_a_difference(actual, expected, report):
    found = mismatch(np.array(actual), np.array(expected), 1e-4, None)
    assert found is None if report is None else report in found
