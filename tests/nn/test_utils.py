"""Layers under weight_norm and spectral_norm, against torch's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import trtdsl as td
import trtdsl.nn.utils
from tests.support import live, noise, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
nn, utils = td.nn, trtdsl.nn.utils
X, SPEC = noise(2, 4, 8), td.Input("x", (2, 4, 8))
KINDS = {
    "weight_norm": lambda utils: (utils.weight_norm, utils.remove_weight_norm),
    "spectral_norm": lambda utils: (utils.spectral_norm, utils.remove_spectral_norm),
    "new weight_norm": lambda utils: (utils.parametrizations.weight_norm, utils.parametrize.remove_parametrizations),
    "new spectral_norm": lambda utils: (
        utils.parametrizations.spectral_norm,
        utils.parametrize.remove_parametrizations,
    ),
}
kinds = pytest.mark.parametrize("kind", KINDS)


def vocoder(library, kind):
    nn, (wrap, _) = library.nn, KINDS[kind](library.nn.utils)
    model = nn.Sequential(
        wrap(nn.Conv1d(4, 6, 3)), nn.BatchNorm1d(6), wrap(nn.ConvTranspose1d(6, 6, 4, 2)), wrap(nn.Linear(14, 3), dim=1)
    )
    for layer in model.modules():
        if "Conv" in type(layer).__name__:
            layer.weight.data.normal_(0, 0.01)
    return model


def trained(kind, seed=0):
    torch.manual_seed(seed)
    model = vocoder(torch, kind)
    for parameter in model.parameters():
        parameter.data *= 1 + torch.rand(parameter.shape)
    model(torch.tensor(X))
    return model.eval()


def shapes(model):
    return [(key, tuple(x.shape)) for key, x in model.state_dict().items()]


def assert_agrees(run, reference):
    limit = 2e-3 if isinstance(run, td.Engine) else 1e-5  # an engine's products are in TF32
    assert relative_error(run(X), reference(torch.tensor(X))) < limit


@kinds
def test_keys_results_and_folding(kind, runner):
    reference = trained(kind)
    model = vocoder(td, kind).load(reference)
    assert shapes(model) == shapes(reference)
    network = td.trace(model, SPEC)
    assert_agrees(runner(network), reference)
    plain = nn.Sequential(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.ConvTranspose1d(6, 6, 4, 2), nn.Linear(14, 3))
    assert [node.kind for node in live(network)] == [node.kind for node in live(td.trace(plain.load(reference), SPEC))]
    assert not [node for node in live(network) if node.path == "1"]
    assert "ConvTranspose1d" in repr(model) and network.summary().rows


@kinds
@pytest.mark.parametrize("loaded_first", [True, False])
def test_removing(kind, loaded_first):
    reference, model = trained(kind), vocoder(td, kind)
    state = copy.deepcopy(reference.state_dict())
    if loaded_first:
        model.load(state)
    for library, layers in ((td, model), (torch, reference)):
        for index in (0, 2, 3):
            KINDS[kind](library.nn.utils)[1](layers[index], "weight")
    assert shapes(model) == shapes(reference)
    assert model[0].weight.loaded == loaded_first
    assert_agrees(td.trace(model if loaded_first else model.load(state), SPEC).simulate, reference)


@kinds
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_weights(kind, duplicate):
    first, second = trained(kind), trained(kind, seed=1)
    model = vocoder(td, kind).load(first)
    td.trace(model, SPEC)
    twin = duplicate(model)
    assert_agrees(td.trace(twin, SPEC).simulate, first)
    assert_agrees(td.trace(twin.load(second), SPEC).simulate, second)
    assert_agrees(td.trace(model, SPEC).simulate, first)


@kinds
def test_parts_that_were_never_loaded_are_named(kind):
    model = copy.deepcopy(vocoder(td, kind))
    with pytest.raises(td.CheckpointError, match=r"0\.(weight_v|weight_orig|parametrizations\.weight\.original)"):
        td.trace(model, SPEC).build()
    assert np.isfinite(td.trace(model.init_random(), SPEC).simulate(X)).all()


@pytest.mark.parametrize("dim", [0, 1, -1, -2, None])
def test_wrapping_a_loaded_layer(dim):
    reference = torch.nn.Conv1d(4, 6, 3)
    layer = utils.weight_norm(nn.Conv1d(4, 6, 3).load(reference), dim=dim)
    assert shapes(layer) == shapes(torch.nn.utils.weight_norm(reference, dim=dim))
    np.testing.assert_allclose(layer.weight_g.numpy(), reference.weight_g.detach().numpy(), rtol=1e-5)
    layer.weight_g.data *= 2
    np.testing.assert_allclose(layer.weight.numpy(), 2 * reference.weight.detach().numpy(), rtol=1e-5)


def test_a_loaded_layer_gets_a_spectral_norm_of_one():
    assert np.linalg.norm(utils.spectral_norm(nn.Linear(4, 3).init_random()).weight.numpy(), 2) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda layer: utils.weight_norm(layer, "gain"), "none named 'gain'"),
        (lambda layer: utils.weight_norm(layer, dim=2), "dim 2 is out of range"),
        (lambda layer: utils.weight_norm(utils.weight_norm(layer)), "reparametrised already"),
        (lambda layer: utils.weight_norm(torch.nn.Linear(2, 2)), "takes a trtdsl Module"),
        (lambda layer: utils.spectral_norm(layer, "bias"), "two axes"),
        (utils.remove_weight_norm, "no weight_norm to remove"),
        (lambda layer: utils.remove_weight_norm(utils.parametrizations.weight_norm(layer)), "remove_parametrizations"),
        (lambda layer: utils.parametrize.remove_parametrizations(layer, "weight"), "no parametrization"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(td.Error, match=cause):
        call(nn.Linear(2, 2))
