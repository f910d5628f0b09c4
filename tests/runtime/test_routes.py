"""How a batch is shared among exact profiles."""

import math

import pytest

from trtdsl.runtime.routes import MOST_PIECES, cheapest, overhead

POWERS = [1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize(
    ("rows", "cost", "expected"),
    [(17, 2, [16, 1]), (17, 20, [32]), (25, 2, [16, 8, 1]), (21, 7, [16, 8]), (31, 2, [32]), (5, math.inf, [8])],
)
def test_a_batch_is_split_where_that_beats_padding(rows, cost, expected):
    assert cheapest(rows, POWERS, cost) == expected


@pytest.mark.parametrize("sizes", [POWERS, [4, 6, 8, 16, 20], [2, 32]])
def test_pieces_cover_the_batch_and_never_share_a_profile(sizes):
    for rows in range(1, sizes[-1] + 1):
        for cost in 0, 1, 3, math.inf:
            pieces = cheapest(rows, sizes, cost)
            assert sum(pieces[:-1]) < rows <= sum(pieces)
            assert len(set(pieces)) == len(pieces) <= MOST_PIECES and set(pieces) <= set(sizes)


def test_the_overhead_of_a_piece_is_counted_in_rows():
    assert overhead((1, 0.5), (11, 1.5)) == pytest.approx(2)
    assert overhead((1, 0.011), (32, 0.010)) == math.inf
