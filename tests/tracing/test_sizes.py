"""Dynamic sizes: their names, and their remainders."""

import numpy as np
import pytest

import trtdsl as td


@pytest.mark.parametrize("tied", [False, True])
def test_sizes_are_named_among_many_dims(tied):
    inputs = [td.Input(f"x{index}", (td.Dim(f"n{index}", 2, 4, 8),)) for index in range(12)]

    def model(*tensors):
        last = tensors[0] + tensors[1] if tied else tensors[0].relu()
        return *(x.repeat(2) for x in tensors[2:]), td.cat(tensors[4:6]), last

    *doubled, joined, last = (output.shape[0] for output in td.trace(model, *inputs).outputs)
    assert doubled == [f"2*n{index}" for index in range(2, 12)] and (joined, last) == ("4..16", "n0")


@pytest.mark.parametrize("multiple", [2, 32])
def test_a_picture_that_is_padded_to_a_multiple_can_be_resized(multiple, runner):
    def model(x):
        missing = x.shape[2] % 2 if multiple == 2 else -x.shape[2] % multiple
        return td.functional.interpolate(td.functional.pad(x, (0, 0, 0, missing)), scale_factor=2)

    run = runner(td.trace(model, td.Input("x", (1, 1, td.Dim("height", 32, 96, 128), 4))))
    for height in 32, 33, 95:
        x = np.arange(height * 4, dtype=np.float32).reshape(1, 1, -1, 4)
        expected = np.pad(x[0, 0], [(0, -height % multiple), (0, 0)]).repeat(2, 0).repeat(2, 1)
        assert np.array_equal(run(x)[0, 0], expected)


def test_a_broken_assumption_names_its_remainder():
    network = td.trace(lambda x: x if x.shape[0] % 2 == 0 else -x, td.Input("x", (td.Dim("height", 2, 4, 8),)))
    with pytest.raises(td.Error, match="`height % 2 == 0` being True"):
        network.simulate(np.ones(3, np.float32))
