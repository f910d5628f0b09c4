"""With many Dims, sizes are named from fewer corners than there are Dims."""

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
