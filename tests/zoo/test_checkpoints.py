"""State dicts of other shapes than upstream's, and models saved whole: the zoo computes the same, or refuses."""

from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn.utils import prune
from torchvision.models.resnet import BasicBlock

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.seeded import enliven, images, seed, skeleton
from tests.zoo.test_classifiers import FAMILIES
from trtdsl.checkpoints import Checkpoint
from trtdsl.checkpoints.saved_module import SavedModule
from zoo import factory
from zoo.command import references
from zoo.models.records import whole

X = images(2, 64, 64)


def lively(model, x=X):
    return enliven(model, torch.tensor(x))


def check(model, reference, x=X):
    expected = reference(torch.tensor(x))
    assert relative_error(expected[0], expected[1]) > 0.01
    assert relative_error(td.trace(model, td.Input("x", x.shape)).simulate(x), expected) < 1e-4


def small(name="resnet18", changes=(), **options):
    """torchvision's model, with other modules at some paths."""
    model = torchvision.models.get_model(name, num_classes=5, **options)
    for path, module in dict(changes).items():
        parent, _, child = path.rpartition(".")
        model.get_submodule(parent).add_module(child, module)
    return model


def replace_all(model, kind, make):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, kind):
                parent.add_module(name, make(child))
    return model


def described(model):
    """A checkpoint of a model on the meta device, whose arrays take no memory."""
    arrays = {key: np.broadcast_to(np.float32(0), value.shape) for key, value in model.state_dict().items()}
    checkpoint = Checkpoint(arrays, "the skeleton")
    checkpoint.module = SavedModule(model)
    return checkpoint


@pytest.mark.parametrize("name", [*FAMILIES, "unet", "detr_resnet50"])
def test_every_picture_family_finds_its_channels(name):
    shapes = {key: tensor.shape for key, tensor in zoo.create(name, in_channels=2).state_dict().items()}
    state = {f"module.{key}": np.broadcast_to(np.float32(0), shape) for key, shape in shapes.items()}
    assert factory.options_in(name, state)["in_channels"] == 2


@pytest.mark.parametrize("channels", [1, 4])
def test_other_channels(channels):
    x = np.concatenate([X, X[:, ::-1]], 1)[:, :channels]
    reference = lively(small(changes={"conv1": nn.Conv2d(channels, 64, 7, 2, 3, bias=False)}), x)
    checkpoint = td.read_checkpoint(reference.state_dict())
    model, found = factory.restore("resnet18", checkpoint)
    check(model, reference, x)
    check(model, references.find("resnet18", model, checkpoint, {})().requires_grad_(False), x)
    assert found == {"num_classes": 5, "in_channels": channels}
    assert (model.preprocessing.mean, model.preprocessing.std) == ((0.449,) * channels, (0.226,) * channels)


HEADS = {
    "dropout": ("resnet18", "fc", lambda: nn.Sequential(nn.Dropout(), nn.Linear(512, 3))),
    "no bias": ("shufflenet_v2_x0_5", "fc", lambda: nn.Linear(1024, 3, bias=False)),
    "bare": ("mnasnet0_5", "classifier", lambda: nn.Linear(1280, 3)),
    "nested": ("mobilenet_v3_small", "classifier.3", lambda: nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))),
    "shorter": ("mobilenet_v3_small", "classifier", lambda: nn.Sequential(nn.Dropout(), nn.Linear(576, 3))),
}


@pytest.mark.parametrize(("name", "path", "head"), HEADS.values(), ids=HEADS)
def test_a_head_of_one_layer(name, path, head):
    reference = lively(small(name, {path: head()}))
    checkpoint = td.read_checkpoint({f"net.{key}": value for key, value in reference.state_dict().items()})
    model, found = factory.restore(name, checkpoint)
    check(model, reference)
    check(model, references.find(name, model, checkpoint, {})().requires_grad_(False))
    assert found["num_classes"] == 3 and found["head"].startswith(path)
    assert not hasattr(model, "names") and not hasattr(model, "preprocessing")


def test_a_pruned_head_tells_its_classes():
    reference = small()
    for name in "weight", "bias":
        prune.l1_unstructured(reference.fc, name, 0.5)
    assert np.array_equal(zoo.load("resnet18", reference.state_dict()).fc.bias.numpy(), reference.fc.bias.detach())


def test_a_deeper_head_is_refused_with_advice_that_works(tmp_path):
    reference = lively(small(changes={"fc": nn.Sequential(nn.Linear(512, 8), nn.Tanh(), nn.Linear(8, 3))}))
    with pytest.raises(td.CheckpointError, match=r"head of its own \(fc.0, fc.2\).*torch.save.*model.fc = "):
        zoo.load("resnet18", reference.state_dict())
    torch.save(reference, tmp_path / "whole.pt")
    model, found = factory.restore("resnet18", td.read_checkpoint(tmp_path / "whole.pt"))
    check(model, reference)
    assert found == {"num_classes": 3, "replaced": "fc"}
    model = zoo.create("resnet18")
    model.fc = td.nn.Sequential(td.nn.Linear(512, 8), td.nn.Tanh(), td.nn.Linear(8, 3))
    check(model.load(reference.state_dict()), reference)


def test_a_head_that_lost_its_last_layer_is_not_guessed():
    reference = small("mobilenet_v3_small", {"classifier.3": nn.Identity()})
    with pytest.raises(td.CheckpointError, match="head of its own"):
        zoo.load("mobilenet_v3_small", reference.state_dict())


def test_rename():
    state = dict(zoo.load("mnist").state_dict())
    state = {key.replace("fc2", "out"): value[:4] if "fc2" in key else value for key, value in state.items()}
    state["extra.weight"] = state["out.bias"]
    with pytest.raises(td.CheckpointError, match="rename="):
        zoo.load("mnist", state)
    model = zoo.load("mnist", state, rename=lambda key: None if "extra" in key else key.replace("out", "fc2"))
    assert np.array_equal(model.fc2.weight.numpy(), state["out.weight"].numpy())


@pytest.mark.parametrize("name", FAMILIES)
def test_a_whole_model_as_upstream_makes_it_changes_nothing(name):
    assert whole.conform(zoo.create(name), described(skeleton(name)), name) == ([], [])


def leaky(_):
    return nn.LeakyReLU(0.2)


def with_attributes(model, changes):
    for path, value in changes.items():
        module, _, name = path.rpartition(".")
        setattr(model.get_submodule(module), name, value)
    return model


ALTERED = {
    "strides": (
        "resnet18",
        lambda: with_attributes(small(), {"layer4.0.conv1.stride": (1, 1), "layer4.0.downsample.0.stride": (1, 1)}),
    ),
    "small stem": ("resnet18", lambda: small(changes={"conv1": nn.Conv2d(3, 64, 3, 2, 1), "maxpool": nn.Identity()})),
    "activations": ("resnet18", lambda: replace_all(small(), nn.ReLU, lambda _: nn.PReLU())),
    "group norm": ("resnet18", lambda: small(norm_layer=partial(nn.GroupNorm, 8, eps=0.1))),
    "max pool": ("resnet18", lambda: small(changes={"avgpool": nn.AdaptiveMaxPool2d(1), "fc": nn.Identity()})),
    "dilation": ("resnet50", lambda: small("resnet50", replace_stride_with_dilation=[False, True, True])),
    "fire": ("squeezenet1_1", lambda: replace_all(small("squeezenet1_1"), nn.ReLU, leaky)),
    "eps": (
        "mobilenet_v2",
        lambda: small("mobilenet_v2", width_mult=0.25, norm_layer=lambda n: nn.BatchNorm2d(n, 0.002)),
    ),
    "gates": (
        "mobilenet_v3_small",
        lambda: replace_all(small("mobilenet_v3_small", dilated=True), nn.Hardsigmoid, lambda _: nn.Sigmoid()),
    ),
    "no skip": (
        "mobilenet_v3_small",
        lambda: with_attributes(small("mobilenet_v3_small"), {"features.3.use_res_connect": False}),
    ),
    "pool": ("googlenet", lambda: small("googlenet", {"maxpool1": nn.AvgPool2d(2)}, init_weights=False)),
}


@pytest.mark.parametrize(("name", "make"), ALTERED.values(), ids=ALTERED)
def test_a_whole_model_is_built_as_it_was_saved(name, make, tmp_path):
    torch.save({"epoch": 3, "model": (reference := lively(make()))}, tmp_path / "whole.pt")
    checkpoint = td.read_checkpoint(tmp_path / "whole.pt")
    model, found = factory.restore(name, checkpoint)
    check(model, reference)
    assert found["replaced"]
    assert references.find(name, model, checkpoint, {}) is None


def test_attention_heads_of_a_whole_model():
    reference = seed(
        torchvision.models.VisionTransformer(64, 32, 1, 3, 768, 64, num_classes=5, representation_size=8), X
    )
    reference.encoder.ln.eps = 0.5
    model = zoo.models.vit.VisionTransformer(32, 768, 1, 12, image_size=64)
    whole.conform(model, checkpoint := td.read_checkpoint(reference), "vit")
    check(model.load(checkpoint), reference)


def test_shifts_of_a_whole_swin():
    reference = with_attributes(skeleton("swin_t"), {"features.1.1.attn.shift_size": [2, 2]})
    whole.conform(model := zoo.create("swin_t"), described(reference), "swin_t")
    assert model.features[1][1].attn.shift == 2


def test_transform_input_comes_from_a_whole_model():
    reference = lively(small("googlenet", transform_input=True, init_weights=False))
    check(model := zoo.load("googlenet", reference), reference)
    assert model.preprocessing.mean == (0.485, 0.456, 0.406)
    with pytest.raises(td.CheckpointError, match="records transform_input=True, but False"):
        zoo.load("googlenet", reference, transform_input=False)


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


REFUSED = {
    "own layer": ("resnet18", {"layer2.0.relu": Swish()}, "a Swish at layer2.0.relu, where .* has ReLU"),
    "extra layer": ("resnet18", {"layer1.0.blur": nn.AvgPool2d(2)}, r"AvgPool2d.* at layer1.0.blur, where .* has none"),
    "extra block": ("resnet18", {"layer1.2": BasicBlock(64, 64)}, "a BasicBlock at layer1.2, where .* has none"),
    "no pool": ("resnet18", {"maxpool": None}, "has no maxpool"),
    "other pool": ("mobilenet_v3_small", {"avgpool": nn.AdaptiveMaxPool2d(1)}, "AdaptiveMaxPool2d.* at avgpool"),
}


@pytest.mark.parametrize(("name", "changes", "message"), REFUSED.values(), ids=REFUSED)
def test_a_whole_model_that_cannot_be_built_is_refused(name, changes, message):
    with pytest.raises(td.CheckpointError, match=message):
        zoo.load(name, small(name, changes))


def test_a_whole_model_within_wrappers(tmp_path):
    inner = lively(replace_all(small(), nn.ReLU, leaky))
    torch.save(nn.Sequential(nn.DataParallel(inner), nn.Softmax(1)), path := tmp_path / "whole.pt")
    with pytest.raises(td.CheckpointError, match="a Softmax at 1, outside of the resnet18.*entry='0'"):
        zoo.load("resnet18", path)
    check(zoo.load("resnet18", path, entry="0"), inner)


def test_a_class_of_the_users_is_warned_of_and_its_layers_follow_a_rename():
    class Trainer(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.loss, self.spare = replace_all(small(), nn.ReLU, leaky), nn.CrossEntropyLoss(), small()

    lively((trainer := Trainer()).net)
    with pytest.warns(UserWarning, match=r"code isn't read \(Trainer\)"):
        model = zoo.load("resnet18", trainer, rename=lambda key: key[4:] if key[0] == "n" else None)
    check(model, trainer.net)
