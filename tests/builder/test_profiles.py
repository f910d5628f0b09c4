"""The profiles that an engine gets by default, and what they cost in bytes."""

import numpy as np
import pytest

import trtdsl as td
from tests.support import noise, relative_error
from trtdsl import backend, nn
from trtdsl.core.profiles import exact_sizes

pytestmark = pytest.mark.skipif(not backend.compiles_just_in_time(), reason="only RTX gets further profiles")
BATCH, LENGTH = td.Dim("batch", 1, 8, 32), td.Dim("length", 1, 48, 100)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((2, 3), []),
        ((BATCH, 3), [8, 1, 2, 4, 16, 32]),
        ((td.Dim("batch", 3, 6, 20),), [6, 4, 8, 16, 20]),
        ((td.Dim("batch", 0, 0, 2),), [0, 1, 2]),
        ((td.Dim("rows", 1, 100, 10**6),), [100, 8, 16, 32, 64, 128, 256, 512, 1024]),
        ((1, LENGTH), [48, 1, 2, 4, 8, 16, 32, 64, 100]),
        ((td.Dim("batch", 1, 2, 4), LENGTH), [(2, 48), (1, 48), (4, 48)]),
        ((1, BATCH, LENGTH), [(8, 48)]),
    ],
)
def test_which_sizes_get_exact_profiles(shape, expected):
    found = [tuple(sizes.values()) for sizes in exact_sizes([td.Input("x", shape)])]
    assert found == [sizes if isinstance(sizes, tuple) else (sizes,) for sizes in expected]


def test_the_range_comes_first_and_the_file_says_that_rows_are_independent(tmp_path):
    td.build(td.relu, td.Input("x", (BATCH, 3))).save(tmp_path / "a.plan")
    serialized = td.load(tmp_path / "a.plan").serialized
    assert serialized.profiles == [[BATCH], *([td.Dim("batch", n, n, n)] for n in (8, 1, 2, 4, 16, 32))]
    assert serialized.batch == "batch"


def test_named_profiles_replace_the_default_ones():
    network, exact = td.trace(td.relu, td.Input("x", (BATCH, 3))), td.Dim("batch", 4, 4, 4)
    plain, padding = (network.build(profiles=profiles).serialized for profiles in ([BATCH], [BATCH, exact]))
    assert (plain.profiles, plain.batch) == ([[BATCH]], None)
    assert (padding.profiles, padding.batch) == ([[BATCH], [exact]], "batch")


def in_threes(x):
    assert x.shape[0] % 3 == 0
    return x + 1


@pytest.mark.parametrize("model", [in_threes, lambda x: (x.view(-1, 3) + 1).flatten()])
def test_sizes_that_the_network_refuses_get_no_profile(runner, model):
    network = td.trace(model, td.Input("x", (td.Dim("n", 3, 6, 12),)))
    assert all(profile[0].opt % 3 == 0 for profile in network.build().serialized.profiles)
    run = runner(network)
    assert run(np.zeros(9, np.float32)).tolist() == [1] * 9
    with pytest.raises(td.ShapeError):
        run(np.zeros(4, np.float32))


WEIGHT = noise(1024, 1024) / 32


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_profile_of_one_row_shares_the_weights(runner, precision):
    rows = td.Input("x", (td.Dim("batch", 1, 2, 4), 1024))
    network = td.trace(lambda x: x @ td.tensor(WEIGHT), rows, precision=precision)
    assert len(network.build().serialized.plans[0]) < 1.5 * WEIGHT.size * (2 if precision == "fp16" else 4)
    run = runner(network)
    for rows in 1, 3:
        assert relative_error(run(noise(rows, 1024)), noise(rows, 1024) @ WEIGHT) < 2e-3


def test_a_stems_spare_channel_isnt_stored_for_each_row():
    model = nn.Conv2d(3, 16, 3, 2, 1).init_random()
    engine = td.build(model, td.Input("x", (BATCH, 3, 320, 320)), precision="fp16", check=False)
    assert len(engine.serialized.plans[0]) < 32 * 320 * 320
