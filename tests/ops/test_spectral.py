"""`stft`, and what models do with its result."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.ops.harness import Case, check, check_constants, constant_modes, floats, traced_modes
from tests.support import noise
from trtdsl import backend
from trtdsl.simulator import steps

pytestmark = pytest.mark.filterwarnings("ignore:.*(return_complex=False|A window was not provided):UserWarning")
SIGNALS = {"x": floats("b", "t"), "w": floats(6, low=0.5, high=1)}
SIZES = {"b": (2, 3), "t": (40, 53)}
# These are not marked as products, since TF32 must not show.
CASES = {
    "arguments": Case(
        """
        torch.stft(x, 16, return_complex=False), x[0].stft(9, 4, window=torch.hann_window(9), return_complex=False)
        torch.stft(x, 12, 5, 6, w, pad_mode="constant", normalized=True, onesided=False, return_complex=False)
        torch.stft(x, 11, 3, 6, w, center=False, return_complex=False), torch.stft(x * 0, 8, return_complex=False)
        torch.stft(x, 12, 3, 6, torch.hann_window(6, False), False, return_complex=False, align_to_window=True)
        torch.stft(torch.arange(20) / 9, 6, 2, window=w, return_complex=False)
        """,
        SIGNALS, sizes=SIZES, modes="static dynamic constant fp16 dynamic-bf16",
    ),
    "complex_results": Case(
        """
        z.abs() ** 2, z.real, z.imag, torch.abs(z), abs(z), torch.view_as_real(z), z[..., :-1].abs().pow(2)
        z.angle()[:, 1:-1], z.angle()[:, 0], z.reshape(x.shape[:-1] + z.shape[-2:]).transpose(1, 2).imag
        z.permute(2, 0, 1).unsqueeze(0).squeeze(0).real, z.reshape(z.size(0), -1).real * z.dim()
        z /= w.pow(2).sum().sqrt(); torch.view_as_real(2 * z * x[:, :1, None])
        """,
        SIGNALS, sizes=SIZES, setup="z = torch.stft(x, 8, 3, 6, w, center=False, return_complex=True)",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)


def log_spectrum(library, audio):
    """Whisper's, which keeps 80 dB."""
    spectrum = library.stft(audio, 400, 160, window=library.hann_window(400), return_complex=True)
    levels = (spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
    return library.maximum(levels, levels.max() - 8)


def check_quiet_bins(run):
    audio = (100 * np.sin(np.arange(4000) * 0.3) + 0.1 * noise(4000)).astype(np.float32)
    np.testing.assert_allclose(run(audio), log_spectrum(torch, torch.tensor(audio)).numpy(), atol=5e-3)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_quiet_bins_survive_beside_a_loud_one(precision, runner):
    check_quiet_bins(runner(td.trace(lambda x: log_spectrum(td, x), td.Input("x", (4000,)), precision=precision)))


def test_quiet_bins_survive_tf32(monkeypatch):
    matmul, calls = steps.RULES["MATRIX_MULTIPLY"], []

    def in_tf32(layer, *operands):
        calls.append(layer)
        return matmul(layer, *((x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for x in operands))

    monkeypatch.setitem(steps.RULES, "MATRIX_MULTIPLY", in_tf32)
    check_quiet_bins(td.trace(lambda x: log_spectrum(td, x), td.Input("x", (4000,))).simulate)
    assert len(calls) == (2 if backend.fuses_soundly() else 1)  # on RTX, a workaround merges them


def test_a_complex_result_is_refused_as_an_output():
    with pytest.raises(td.UnsupportedError, match="no complex type.*view_as_real"):
        td.trace(lambda x: (x + 1, x.stft(4, return_complex=True)), td.Input("x", (16,)))
