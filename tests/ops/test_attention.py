"""fp16 attention with scores that fp16 can't hold."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import live, noise, relative_error
from trtdsl import functional as F
from trtdsl import nn

reference = torch.nn.functional.scaled_dot_product_attention


def halves(*arrays):
    return [array.astype(np.float16) for array in arrays]


def attend(runner, arrays, **options):
    """Our fp16 result, and torch's in float32."""
    inputs = [td.Input(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]
    net = td.trace(lambda *tensors: F.scaled_dot_product_attention(*tensors, **options), *inputs, precision="fp16")
    tensors = [torch.tensor(array, dtype=None if array.dtype == bool else torch.float32) for array in arrays]
    return runner(net)(*arrays), reference(*tensors, **options)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 1.0}])
def test_scores_past_the_range_of_fp16(runner, options):
    q, v = halves(noise(2, 2, 16, 64) * 120, noise(2, 2, 16, 64, seed=1))
    assert relative_error(*attend(runner, [q, q, v], **options)) < 1e-3


@pytest.mark.parametrize("kind", ["bool", "infinite", "finite"])
def test_a_mask_hides_large_scores(runner, kind):
    """Each query's largest score by far is with itself, which it may not see. The first blocks of keys are padding."""
    q, v = halves(noise(1, 2, 200, 64) * 100, noise(1, 2, 200, 64, seed=1))
    keep = np.arange(200) == 150 + np.arange(1, 201)[:, None] % 50
    mask = keep if kind == "bool" else np.where(keep, 0, -np.inf if kind == "infinite" else -1e9).astype(np.float32)
    assert relative_error(*attend(runner, [q, q, v, mask])) < 1e-3


def test_rows_that_are_all_masked(runner):
    q, k, v = halves(*noise(3, 1, 2, 3, 32))
    mask = np.float32([[-1e9] * 3, [-np.inf] * 3, [0, -1e9, -np.inf]])
    np.testing.assert_allclose(*attend(runner, [q, k, v, mask]), atol=2e-3)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention_with_large_scores(runner, need_weights):
    state = {"in_proj_weight": np.tile(np.eye(64, dtype=np.float32), (3, 1)), "out_proj.weight": np.eye(64)}
    layer, x = nn.MultiheadAttention(64, 2, bias=False, batch_first=True).load(state), noise(1, 8, 64) * 200
    net = td.trace(lambda x: layer(x, x, x, need_weights=need_weights)[0], td.Input("x", x.shape), precision="fp16")
    assert relative_error(runner(net)(x), x) < 1e-3  # each position attends to itself alone


def by_hand(q, k, v):
    return (q @ k.mT * 0.125).softmax(-1) @ v


@pytest.mark.parametrize(
    ("attention", "batch", "width"),
    [
        (F.scaled_dot_product_attention, (2, 12), 64),
        (F.scaled_dot_product_attention, (3,), 64),
        (F.scaled_dot_product_attention, (2, 3), 32),
        (F.scaled_dot_product_attention, (1, 1), 64),
        (by_hand, (2, 3), 64),
        (by_hand, (3,), 96),
        (by_hand, (), 64),
    ],
)
def test_scores_keep_their_digits(runner, attention, batch, width):
    """Keys with a large bias, as wav2vec2 has, give scores near 700, which fp16 would round to halves."""
    q, k, v = halves(noise(*batch, 197, 64) + 3, noise(*batch, 197, 64, seed=1) + 30, noise(*batch, 197, width, seed=2))
    run = runner(td.trace(lambda q, k, v: attention(q, k, v), q, k, v, precision="fp16"))
    expected = torch.nn.functional.scaled_dot_product_attention(*(torch.tensor(x).float() for x in (q, k, v)))
    assert relative_error(run(q, k, v), expected) < 2e-3


@pytest.mark.parametrize("batch", [(2,), (2, 2)])
@pytest.mark.parametrize("mask", [lambda s, m: s + m, lambda s, m: s.masked_fill(m < 0, -np.inf)])
def test_attention_by_hand_with_padding_in_front(runner, mask, batch):
    def attention(q, k, v, m):
        return mask(q @ k.mT * 0.125, m).softmax(-1) @ v

    arrays = halves(*noise(3, *batch, 300, 64), np.where(np.arange(300) < 270, -np.inf, 0)[None])
    expected = attention(*(torch.tensor(x).float() for x in arrays))
    assert relative_error(runner(td.trace(attention, *arrays, precision="fp16"))(*arrays), expected) < 2e-3


@pytest.mark.parametrize(
    "widen",
    [
        lambda m: m,
        lambda m: m.expand(-1, -1, 5, -1),
        lambda m: (td.arange(5)[:, None] >= 0) & m,
        lambda m: td.logical_and(m, td.ones(5, 1)),
    ],
)
def test_a_padding_mask_adds_no_layer_after_the_attention(runner, widen):
    x, keep = noise(3, 2, 5, 8), (np.arange(5) < np.array([[5], [0], [2]]))[:, None, None]
    network = td.trace(lambda x, m: F.scaled_dot_product_attention(x, -x, x + 1, widen(m)), x, keep, precision="fp16")
    assert [node.kind for node in live(network)][-3:] == ["MATRIX_MULTIPLY", "CAST", "IDENTITY"]
    expected = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (x, -x, x + 1, keep)))
    assert relative_error(runner(network)(x, keep), expected) < 3e-3
