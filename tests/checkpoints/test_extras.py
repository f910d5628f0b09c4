"""Keys that a model has no place for: those that are passed over, those that must not be, and the hints."""

import copy
import warnings

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise
from trtdsl import nn
from trtdsl.checkpoints import match

PLAIN = {"0.weight": noise(2, 4), "0.bias": noise(2)}


def linear():
    return nn.Sequential(nn.Linear(4, 2))


def refusal(model, state):
    with pytest.raises(td.CheckpointError) as caught:
        model.load(state)
    return str(caught.value)


def test_an_averaged_model(model, assert_same):
    averaged = torch.optim.swa_utils.AveragedModel(model)
    ours = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Linear(3, 2, bias=False))
    with pytest.warns(UserWarning, match=r"passed over .*'net.n_averaged' \(counters\)") as caught:
        ours.load(torch.nn.ModuleDict({"net": averaged}))
    assert [warning.filename for warning in caught] == [__file__]
    assert_same({key: x.numpy() for key, x in ours.state_dict().items()}, model.state_dict())


def test_a_model_that_has_such_keys_gets_them(model, assert_same):
    state = torch.optim.swa_utils.AveragedModel(model).state_dict()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(match({key: x.shape for key, x in state.items()}, td.read_checkpoint(state)).arrays, state)


@pytest.mark.parametrize(
    "keys",
    [
        "initted step",
        "ema.num_updates ema.decay",
        "total_ops total_params 0.total_ops 0.total_params",
        "0._input_quantizer._amax 0._weight_quantizer._amax",
        "0.input_quantizer._amax 0.weight_quantizer.1._amax",
        "activation_post_process_0.scale activation_post_process_0.activation_post_process.min_val",
    ],
)
def test_extras_are_passed_over_by_name(keys):
    state = {f"net.{key}": x for key, x in PLAIN.items()} | dict.fromkeys(keys.split(), np.ones(()))
    model = linear()
    with pytest.warns(UserWarning, match=f"passed over .*'{keys.split()[0]}'"):
        assert model.load_state_dict(state) == ([], [])
    assert model[0].weight.tolist() == PLAIN["0.weight"].tolist()


@pytest.mark.parametrize("key", ["step", "0.decay", "0.scale", "0.weight_fake_quant.V"])
def test_other_keys_are_not(key):
    assert f"unexpected in the checkpoint:\n    {key}" in refusal(linear(), PLAIN | {key: np.ones(())})


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
@pytest.mark.parametrize("fused", [False, True])
def test_torchs_quantization_aware_training(fused):
    quantization = pytest.importorskip("torch.ao.quantization")
    torch.manual_seed(0)
    reference, x = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3)), torch.randn(2, 2, 4, 4)
    reference.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    reference = quantization.prepare_qat(quantization.fuse_modules_qat(reference, ["0", "1"]) if fused else reference)
    reference(x)
    reference.eval().apply(quantization.disable_fake_quant)

    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    if fused:
        for lacking in (model, model[:1]):
            assert "0.bn.weight belongs to a BatchNorm" in refusal(lacking, reference)
    with pytest.warns(UserWarning, match="quantization-aware training"):
        model.load(reference, rename=lambda key: key.replace("0.bn.", "1."))
    found = td.trace(model, td.Input("x", x.shape)).simulate(x.numpy())
    np.testing.assert_allclose(found, reference(x).detach().numpy(), atol=1e-5)


def test_smoothed_weights_are_refused():
    scale, key = np.float32([1, 2, 4, 8]), "0.input_quantizer._pre_quant_scale"
    state = PLAIN | {"0.weight": PLAIN["0.weight"] / scale, key: scale}
    text = refusal(linear(), state)
    assert "SmoothQuant" in text and "multiply each input channel" in text and "rename" not in text
    with pytest.warns(UserWarning, match="not loaded .*SmoothQuant"):
        assert linear().load_state_dict(state, strict=False).unexpected_keys == [key]
    state["0.weight"] *= state.pop(key)
    assert linear().load(state)[0].weight.tolist() == PLAIN["0.weight"].tolist()


@pytest.mark.parametrize(
    ("base", "down", "up"),
    [("", "lora_A", "lora_B"), ("base_layer.", "lora_A.default.weight", "lora_B.default.weight")],
)
def test_adapters_are_refused(base, down, up):
    state = {key.replace("0.", f"0.{base}"): x for key, x in PLAIN.items()}
    text = refusal(linear(), state | {f"0.{down}": noise(1, 4), f"0.{up}": noise(2, 1)})
    assert "LoRA" in text and "merge_and_unload" in text and "rename" not in text and "nearest" not in text


def test_merging_an_adapter_as_advised():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=["0"], init_lora_weights=False)
    adapted, x = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 2)), config), torch.randn(3, 4)
    assert "merge_and_unload" in refusal(linear(), adapted)
    model = linear().load(copy.deepcopy(adapted).merge_and_unload())
    found = td.trace(model, td.Input("x", x.shape)).simulate(x.numpy())
    np.testing.assert_allclose(found, adapted(x).detach().numpy(), atol=1e-5)


def test_an_average_beside_the_plain_weights_is_a_choice():
    state = PLAIN | {f"ema.{key}": x + 1 for key, x in PLAIN.items()} | {"ema.num_updates": np.ones(())}
    assert "entry=" in refusal(linear(), state)
    with pytest.warns(UserWarning, match="num_updates"):
        assert linear().load(state, entry="ema")[0].bias.tolist() == (PLAIN["0.bias"] + 1).tolist()
    assert "(EMA)" in refusal(linear(), PLAIN | {"0.weight_ema": noise(2, 4)})


@pytest.mark.parametrize(
    ("key", "cause"), [("0.weight_scale", "stored quantized"), ("0.bias", "Create that layer as it was trained")]
)
def test_no_one_is_told_to_drop_what_a_layer_needs(key, cause):
    text = refusal(nn.Sequential(nn.Linear(4, 2, bias=False)), {"0.weight": noise(2, 4), key: noise(2)})
    assert cause in text and "drop" not in text


def hints(ours, theirs, shape=(2,)):
    with pytest.raises(td.CheckpointError) as caught:
        stored = dict.fromkeys(theirs.split(), np.ones(shape)) | {"other.x": np.ones(2)}
        match(dict.fromkeys([*ours.split(), "other.x"], (2,)), stored)
    return [line.strip() for line in str(caught.value).splitlines() if "nearest" in line]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("fc.weight", "fc.1.weight"),
        ("blocks.3.attn.q.bias", "blocks.3.self_attention.query.bias"),
        ("layer_norm.weight", "LayerNorm.gamma"),
    ],
)
def test_another_spelling_is_hinted(ours, theirs):
    assert hints(ours, theirs) == [f"{ours} (nearest: {theirs})"]
    assert hints(ours, theirs, shape=(3,)) == []


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("conv.weight", "conv.weight_v"),
        ("conv.weight", "conv.weight_orig"),
        ("bn.running_var", "bn.running_mean"),
        ("rnn.weight_ih_l0", "rnn.weight_hh_l0"),
        ("layers.3.fc.weight", "layers.4.fc.weight"),
        ("layers.1.norm2.weight", "layers.2.norm.weight"),
        ("attn.q_proj.weight", "attn.k_proj.weight"),
        ("encoder.fc.weight", "decoder.fc.weight"),
        ("norm1.weight norm2.weight", "norm.weight"),
        ("attn.weight", "self_attn.weight cross_attn.weight"),
    ],
)
def test_another_tensor_is_not(ours, theirs):
    assert hints(ours, theirs) == []
