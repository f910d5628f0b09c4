"""Each layer, loaded from torch's own and compared with it."""

import pytest

from tests.ops.harness import bools, case, check, check_constants, constant_modes, floats, ints, traced_modes
from trtdsl import backend
from trtdsl.backend import layers

TRACED = "static dynamic fp16"
CASES = {
    "convolution": case(
        """
        nn.Conv2d(4, 6, 3)(x), nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), bias=False)(x), nn.Conv2d(4, 4, 3, groups=4)(x)
        nn.Conv2d(4, 6, 4, padding="same")(x), nn.Conv2d(4, 6, 2, dilation=2, groups=2, padding="valid")(x)
        [nn.Conv2d(4, 2, 3, padding=(1, 2), padding_mode=mode)(x) for mode in ("reflect", "replicate", "circular")]
        nn.Conv1d(4, 3, 3, 2, 1)(x[..., 0]), nn.Conv1d(4, 3, 2)(x[0, :, 0]), nn.Conv2d(4, 2, 1)(x[0])
        nn.Conv3d(1, 2, (2, 3, 3), (1, 2, 1), 1)(x[:, None]), nn.Conv2d(4, 8, 3, 2, 1)(x)
        F.conv2d(x, x[0, :, 0, 0].outer(x[1, :, 0, 0])[:2, :, None, None], x[0, :2, 0, 0])
        F.conv2d(x, torch.ones(4, 1, 3, 3) / 9, padding=1, groups=4)
        """,
        x=floats("b", 4, "h", "w"), products=True, modes="static dynamic constant fp16 dynamic-fp16 bf16",
    ),
    "transposed_convolution": case(
        """
        nn.ConvTranspose2d(4, 6, 2, groups=2)(x), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)(x)
        nn.ConvTranspose2d(4, 2, 2, 2)(x)
        nn.ConvTranspose2d(4, 2, 3, 2, 0, 1)(x), nn.ConvTranspose2d(4, 2, 3, 1, 1, dilation=2, bias=False)(x)
        nn.ConvTranspose1d(4, 3, 4, 2, 1)(x[..., 0]), nn.ConvTranspose3d(1, 2, 2, 2)(x[:, None])
        nn.ConvTranspose2d(4, 2, 3, 2, 1)(x, output_size=(x.shape[2] * 2, x.shape[3] * 2 - 1))
        nn.BatchNorm2d(6)(nn.ConvTranspose2d(4, 6, 2, 2, groups=2)(x)), nn.ConvTranspose2d(4, 2, 4, 2, 1)(x[0])
        nn.BatchNorm2d(6)(nn.ConvTranspose2d(4, 6, 3, 1, 1)(x)), nn.ConvTranspose3d(4, 4, 3, 2, groups=2)(x[..., None])
        y = x.repeat(1, 16, 1, 1); (nn.ConvTranspose2d(64, 64, 3, 1, 1)(y) * y[..., :1, :1].sigmoid()).relu()
        y = x.repeat(1, 16, 1, 1); (nn.ConvTranspose2d(64, 64, 4, 2, 1)(y) + y[..., :1, :1]).relu()
        F.conv_transpose2d(x, x[0, :, 0, 0].outer(torch.arange(12) / 20).view(4, 2, 3, 2), None, (2, 3), 1, 1, 2)
        """,
        x=floats("b", 4, "h", "w"), products=True, modes="static dynamic constant fp16 bf16 dynamic-bf16",
    ),
    "folding": case(
        """
        nn.BatchNorm2d(6)(nn.Conv2d(4, 6, 3)(x)), nn.BatchNorm1d(3)(nn.Conv1d(4, 3, 3, bias=False)(x[..., 0]))
        y = nn.Conv2d(4, 6, 3)(x); before = y.relu(); before, nn.BatchNorm2d(6)(y)
        y = nn.Conv2d(4, 6, 3)(x); z = nn.BatchNorm2d(6)(y); z, y.relu(), y
        y = nn.Conv2d(4, 6, 3, 2, 1)(x); nn.BatchNorm2d(6)(y) + nn.BatchNorm2d(6)(y) + y
        y = nn.Conv2d(4, 6, 3)(x); nn.BatchNorm2d(6)(nn.BatchNorm2d(6)(y)).view(y.shape[0], -1)
        y = nn.Conv2d(4, 6, 3)(x); z = y[...]; c = y.clone(); nn.BatchNorm2d(6)(y).relu_(), z, c
        y = nn.Conv2d(4, 6, 3)(x); y[:, 0] = 1; nn.BatchNorm2d(6)(y)
        y = nn.Conv2d(4, 6, 3)(x); z = y.float(); nn.BatchNorm2d(6)(y), z
        conv = nn.Conv2d(4, 4, 1); nn.BatchNorm2d(4)(conv(x)), conv(x), conv.weight
        """,
        x=floats("b", 4, "h", "w"), products=True, modes=TRACED,
    ),
    "normalization": case(
        """
        nn.BatchNorm2d(4)(x), nn.BatchNorm2d(4, affine=False)(x), nn.BatchNorm2d(4, track_running_stats=False)(x)
        nn.BatchNorm1d(4)(x[..., 0, 0]), nn.BatchNorm1d(4, 0.1)(x[..., 0]), nn.BatchNorm3d(4)(x[..., None])
        nn.SyncBatchNorm(4)(x), nn.GroupNorm(2, 4)(x)
        nn.GroupNorm(1, 4, affine=False)(x), nn.GroupNorm(4, 4)(x[..., 0])
        nn.InstanceNorm2d(4)(x), nn.InstanceNorm2d(4, affine=True, track_running_stats=True)(x)
        nn.InstanceNorm1d(4)(x[0, ..., 0])
        y = x.permute(0, 2, 3, 1); nn.LayerNorm(4)(y), nn.LayerNorm(4, bias=False)(y)
        y = x.permute(0, 2, 3, 1); nn.LayerNorm((3, 4), 0.1)(y[:, :, :3])
        F.layer_norm(x, x.shape[1:]), nn.LayerNorm(4)(x[0, :, 0, 0])
        nn.RMSNorm(4)(x.transpose(1, 3)), F.rms_norm(x, x.shape[2:])
        nn.LocalResponseNorm(3)(x), nn.LocalResponseNorm(2, 0.5, 0.6, 2.0)(x)
        """,
        x=floats("b", 4, "h", "w"), modes="static dynamic constant fp16 bf16",
    ),
    "stateless": case(
        """
        [getattr(nn, name)()(x) for name in "ReLU ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish Sigmoid Tanh".split()]
        [getattr(nn, name)()(x) for name in "Hardtanh Hardsigmoid Hardswish Hardshrink Softshrink Tanhshrink".split()]
        [getattr(nn, name)()(x) \
            for name in "Softplus Softsign LogSigmoid Identity Dropout Dropout2d Flatten PReLU Softmax2d".split()]
        nn.Softmax(1)(x), nn.Softmin(dim=-1)(x), nn.LogSoftmax(1)(x)
        nn.GLU(1)(x), nn.Threshold(0.5, 2)(x), nn.PReLU(4)(x)
        nn.MaxPool2d(3, 2, 1, 1, False, True)(x), nn.AvgPool2d(3, 2, 1, True, False)(x), nn.AvgPool1d(2)(x[0])
        nn.AdaptiveAvgPool2d((1, 1))(x), nn.AdaptiveMaxPool2d(2)(x), nn.Unflatten(1, (2, 2))(x), nn.Flatten(0, 1)(x)
        nn.Upsample(scale_factor=2)(x), nn.UpsamplingBilinear2d((4, 4))(x), nn.UpsamplingNearest2d(scale_factor=2)(x)
        nn.PixelShuffle(2)(x), nn.PixelUnshuffle(2)(x[..., :4, :4]), nn.ChannelShuffle(2)(x), nn.Unfold(2)(x)
        y, i = nn.MaxPool2d(3, 2, 1, return_indices=True)(x); y, i, nn.MaxUnpool2d(3, 2, 1)(y, i, output_size=x.size())
        nn.MaxUnpool1d(3, 1)(*nn.MaxPool1d(3, 1, return_indices=True)(x[0])), nn.AdaptiveMaxPool2d(2, True)(x)
        nn.MaxUnpool3d(2, 1)(*nn.MaxPool3d(2, 1, return_indices=True)(x)), nn.Fold(3, 2)(x[:, :, 0, :4])
        nn.ZeroPad2d(1)(x), nn.ConstantPad1d((1, 2), 3.0)(x)
        nn.ReflectionPad2d((1, 2, 0, 1))(x), nn.CircularPad2d(1)(x)
        nn.ReplicationPad2d(2)(x), nn.Embedding(5, 3, padding_idx=0)(i), nn.Embedding(5, 3)(i.int()[0, 0])
        """,
        x=floats("b", 4, "h", "w"), i=ints("b", "n", low=0, high=5),
    ),
    "attention": case(
        """
        nn.Linear(8, 3)(x), nn.Linear(8, 3, bias=False)(x[0, 0]), nn.MultiheadAttention(8, 2, batch_first=True)(x, y, y)
        s = x.transpose(0, 1); nn.MultiheadAttention(8, 2, bias=False)(s, s, s, need_weights=False)
        nn.MultiheadAttention(8, 2, kdim=4, vdim=2)(x[0], y[0, :, :4], y[0, :, :2], average_attn_weights=False)
        pad[:, 0] = False; nn.MultiheadAttention(8, 2, batch_first=True)(x, y, y, key_padding_mask=pad)
        bias = (x @ y.mT / 4).repeat_interleave(2, 0); \
            nn.MultiheadAttention(8, 2, batch_first=True)(x, y, y, attn_mask=bias)
        nn.MultiheadAttention(8, 2, add_bias_kv=True, add_zero_attn=True, batch_first=True)(x, y, y, pad)
        """,
        x=floats("b", "n", 8), y=floats("b", "m", 8), pad=bools("b", "m"), products=True,
    ),
    "transformer": case(
        """
        pad[:, 0] = False; nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(y, src_key_padding_mask=pad)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", norm_first=True); \
            nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)(x)
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1]); \
            nn.Transformer(8, 2, 1, 1, 16, batch_first=True)(y, x, tgt_mask=mask)
        """,
        x=floats("b", "n", 8), y=floats("b", "m", 8), pad=bools("b", "m"), products=True, modes=TRACED,
        tf32=1e-2,  # torch itself moves by 7e-3 here when its operands are rounded to TF32
    ),
    "recurrent": case(
        """
        output, (h, c) = nn.LSTM(4, 3, 2, bidirectional=True)(x); output, h, c
        output, (h, c) = nn.LSTM(4, 3, batch_first=True, proj_size=2, bias=False)(x); output, h, c
        output, (h, c) = nn.LSTM(4, 4)(x, (x[:1], x[1:2])); output, h, c
        nn.GRU(4, 3, bidirectional=True, batch_first=True)(x), nn.GRU(4, 4)(x[:, 0], x[:1, 1])
        nn.RNN(4, 3)(x), nn.RNN(4, 3, 1, "relu")(x)
        nn.LSTMCell(4, 4)(x[0], (x[1], x[2])), nn.GRUCell(4, 3)(x[0]), nn.RNNCell(4, 4, True, "relu")(x[0, 0], x[1, 0])
        """,
        x=floats("n", "b", 4), products=True,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_the_deconvolution_layer_that_standard_tensorrt_gets(mode, monkeypatch):
    """On the simulator alone, since RTX can't be relied on to build or run that layer."""
    monkeypatch.setattr(backend, "has_sound_deconvolution", lambda dtype: True)

    def simulator(network):
        assert "DECONVOLUTION" in map(layers.kind, layers.walk(network.raw))
        return network.simulate

    simulator.on_gpu = False
    check(CASES["transposed_convolution"], mode, simulator)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)
