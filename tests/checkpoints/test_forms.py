"""Reparametrised weights, against what torch computes from them."""

import numpy as np
import pytest
import torch
from torch.nn import utils
from torch.nn.utils import parametrizations, parametrize, prune

import trtdsl as td
from trtdsl import nn
from trtdsl.checkpoints import Checkpoint, match

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated", "error:(passed over|not loaded)")

LAYERS = {
    "conv": (lambda nn: nn.Conv1d(4, 6, 3), (2, 4, 8)),
    "cube": (lambda nn: nn.Conv1d(4, 4, 4), (2, 4, 8)),
    "transposed": (lambda nn: nn.ConvTranspose2d(4, 6, 3), (2, 4, 5, 5)),
    "square transposed": (lambda nn: nn.ConvTranspose1d(4, 4, 3), (2, 4, 8)),
    "square": (lambda nn: nn.Linear(4, 4), (2, 4)),
    "one output": (lambda nn: nn.Linear(4, 1), (2, 4)),
}
WRAPS = {
    **{
        f"{age} weight_norm {name} {dim}": lambda layer, wrap=wrap, name=name, dim=dim: wrap(layer, name, dim)
        for age, wrap in (("old", utils.weight_norm), ("new", parametrizations.weight_norm))
        for name, dim in (("weight", 0), ("weight", 1), ("weight", -1), ("weight", -2), ("weight", None), ("bias", 0))
    },
    "old spectral_norm": utils.spectral_norm,
    "new spectral_norm": parametrizations.spectral_norm,
    "spectral_norm dim 1": lambda layer: parametrizations.spectral_norm(layer, dim=1),
    "pruned": lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "weight", 0.5), "bias", 0.5),
}


def trained(layer, shape):
    """After some steps, so that no part of a weight is the weight any more."""
    model = torch.nn.Sequential(layer)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(4):
        optimizer.zero_grad()
        (model(torch.randn(shape)) - 1).square().mean().backward()
        optimizer.step()
    model.eval()(torch.randn(shape))  # the old forms compute their weight in a hook
    return model


def assert_has_the_weights(ours, reference):
    for name, tensor in ours.named_parameters():
        np.testing.assert_allclose(tensor.numpy(), getattr(reference, name).detach().numpy(), rtol=1e-4, atol=1e-6)


def load_into_torch(model, state):
    found = match({key: tuple(x.shape) for key, x in model.state_dict().items()}, td.read_checkpoint(state))
    model.load_state_dict({key: torch.tensor(array) for key, array in found.arrays.items()})
    return model.eval()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_plain_layer_gets_the_effective_weight(layer, wrap):
    make, shape = LAYERS[layer]
    reference = trained(WRAPS[wrap](make(torch.nn)), shape)
    for prefix in ("", "module.net."):
        model = nn.Sequential(make(nn)).load({prefix + key: x for key, x in reference.state_dict().items()})
        assert_has_the_weights(model[0], reference[0])


@pytest.mark.parametrize("wrap", WRAPS)
def test_a_model_with_the_same_keys_gets_them_as_they_are(wrap):
    state = trained(WRAPS[wrap](torch.nn.Conv1d(4, 6, 3)), (2, 4, 8)).state_dict()
    model = load_into_torch(WRAPS[wrap](torch.nn.Conv1d(4, 6, 3)), state)
    torch.testing.assert_close({f"0.{key}": x for key, x in model.state_dict().items()}, dict(state), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("saved", "loading"),
    [
        (utils.weight_norm, parametrizations.weight_norm),
        (parametrizations.weight_norm, utils.weight_norm),
        (utils.spectral_norm, parametrizations.spectral_norm),
        (parametrizations.spectral_norm, utils.spectral_norm),
        (utils.spectral_norm, utils.weight_norm),
        (lambda layer: layer, parametrizations.weight_norm),
        (lambda layer: prune.ln_structured(layer, "weight", 0.5, 2, 0), utils.weight_norm),  # whole rows are zeros
    ],
)
def test_one_form_loads_into_another(saved, loading):
    reference, x = trained(saved(torch.nn.Conv1d(4, 6, 3)), (2, 4, 8)), torch.randn(2, 4, 8)
    torch.testing.assert_close(load_into_torch(loading(torch.nn.Conv1d(4, 6, 3)), reference)(x), reference(x))


def test_any_parameter_of_a_model_without_children():
    reference = utils.weight_norm(parametrizations.weight_norm(torch.nn.GRU(3, 4), "weight_hh_l0"), "weight_ih_l0")
    reference.weight_ih_l0_g.data *= 2
    reference(torch.randn(2, 3))
    assert_has_the_weights(nn.GRU(3, 4).load(reference), reference)


def test_a_pruned_direction():
    layer = prune.l1_unstructured(utils.weight_norm(torch.nn.Linear(4, 3)), "weight_v", 0.25)
    layer(torch.randn(4))
    assert_has_the_weights(nn.Linear(4, 3).load(layer), layer)


def test_the_first_spectral_norm_stored_its_result():
    state = {"weight": np.ones((2, 3)), "weight_orig": np.full((2, 3), 5.0), "weight_u": np.ones(2)}
    assert nn.Linear(3, 2, bias=False).load(state).weight.tolist() == state["weight"].tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_parts_are_combined_in_float32(dtype):
    layer = parametrizations.weight_norm(torch.nn.Linear(4, 3))
    layer.parametrizations.weight.original1.data *= 1000  # its squares overflow fp16
    assert_has_the_weights(nn.Linear(4, 3).load(layer.to(dtype)), layer.float())


def flattened(layer):
    return Checkpoint({key: x.numpy().ravel() for key, x in layer.state_dict().items()}, "net.wts", flat=True)


@pytest.mark.parametrize("wrap", WRAPS)
def test_a_file_without_shapes(wrap):
    layer = trained(WRAPS[wrap](torch.nn.Conv1d(4, 6, 3)), (2, 4, 8))[0]
    assert_has_the_weights(nn.Conv1d(4, 6, 3).load(flattened(layer)), layer)


def test_an_unclear_dim_is_refused():
    layer = utils.weight_norm(torch.nn.Linear(4, 4))
    with pytest.raises(td.CheckpointError, match=r"no single dim.*remove_weight_norm\(layer, 'weight'\)"):
        nn.Linear(4, 4).load(flattened(layer))
    assert_has_the_weights(nn.Linear(4, 4).load(flattened(utils.remove_weight_norm(layer, "weight"))), layer)

    layer = utils.spectral_norm(torch.nn.Linear(16, 16))  # it never ran, so u and v are noise
    with pytest.raises(td.CheckpointError, match=r"no single dim.*remove_spectral_norm\(layer, 'weight'\)"):
        nn.Linear(16, 16).load(layer)
    assert_has_the_weights(nn.Linear(16, 16).load(utils.remove_spectral_norm(layer.eval(), "weight")), layer)


def test_another_shape_is_named_as_usual():
    for ours, theirs in ((torch.nn.Linear(4, 3), utils.weight_norm), (utils.weight_norm(torch.nn.Linear(4, 3)), None)):
        layer = torch.nn.Linear(5, 3)
        with pytest.raises(td.CheckpointError, match=r"the model has \(3, 4\), the checkpoint has \(3, 5\)"):
            load_into_torch(ours, theirs(layer) if theirs else layer)


def test_names_that_only_look_like_parts():
    state = {"w_g": np.ones(2), "w_v": np.zeros(2)}
    assert match({"w_g": (2,), "w_v": (2,)}, {"w_g": state["w_g"]}, strict=False).missing == ["w_v"]
    assert match({"w_g": (2,)}, state, strict=False).unexpected == ["w_v"]


class RankOne(torch.nn.Module):
    def forward(self, column, row):
        return column @ row

    def right_inverse(self, weight):
        return weight[:, :1].clone(), weight[:1].clone()


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.orthogonal,
        lambda layer: parametrize.register_parametrization(layer, "weight", torch.nn.Tanh()),
        lambda layer: parametrize.register_parametrization(layer, "weight", RankOne()),
        lambda layer: parametrizations.spectral_norm(parametrizations.weight_norm(layer)),
        lambda layer: parametrizations.spectral_norm(parametrizations.spectral_norm(layer)),
        lambda layer: parametrizations.spectral_norm(layer, "bias"),
    ],
)
def test_an_unknown_function_is_refused_with_advice_that_works(wrap):
    reference, x = trained(wrap(torch.nn.Linear(4, 3)), (2, 4)), torch.randn(2, 4)
    want = reference(x)
    with pytest.raises(td.CheckpointError, match=r"parametrizations\.(.|\n)*remove_parametrizations\(layer") as caught:
        nn.Sequential(nn.Linear(4, 3)).load(reference)
    assert "nearest" not in str(caught.value) and "rename" not in str(caught.value)
    for name in list(reference[0].parametrizations):
        parametrize.remove_parametrizations(reference[0], name)
    torch.testing.assert_close(load_into_torch(torch.nn.Linear(4, 3), reference)(x), want)


def test_a_part_alone_is_not_offered_as_the_weight():
    with pytest.raises(td.CheckpointError, match="weight_orig is a part of a weight") as caught:
        nn.Linear(3, 2, bias=False).load({"weight_orig": np.ones((2, 3))})
    assert "nearest" not in str(caught.value)
