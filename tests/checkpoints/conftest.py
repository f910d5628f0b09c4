import numpy as np
import pytest
import torch


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3), torch.nn.Linear(3, 2, bias=False))


@pytest.fixture
def assert_same():
    """Checks that arrays have the keys, dtypes, shapes and values of a torch state dict."""

    def check(arrays, state):
        assert set(arrays) == set(state)
        for key, tensor in state.items():
            assert f"torch.{arrays[key].dtype}" == str(tensor.dtype)
            np.testing.assert_array_equal(arrays[key].astype(float), tensor.double().numpy(), strict=True)

    return check


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    """torch.save, in each of its formats."""

    def write(value, name="model.pth", **options):
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=request.param == "zip", **options)
        return tmp_path / name

    return write
