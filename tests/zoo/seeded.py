"""Reference models with seeded weights, and how they are compared."""

import functools

import numpy as np
import pytest
import torch

from tests.support import noise, relative_error


def skeleton(name, **options):
    """torchvision's model, without the cost of its weights."""
    import torchvision

    with torch.device("meta"), pytest.MonkeyPatch.context() as patch:
        for initialiser in "normal_", "trunc_normal_", "kaiming_normal_":  # slow even on the meta device
            patch.setattr(torch.nn.init, initialiser, lambda tensor, *args, **kwargs: tensor)
        extra = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        if name.startswith(("fasterrcnn", "maskrcnn", "deeplab")):
            extra = {"weights_backbone": None}
        if name.startswith("regnet"):  # it computes its widths with tensors
            patch.setattr(torch, "arange", functools.partial(torch.arange, device="cpu"))
            patch.setattr(torch, "tensor", functools.partial(torch.tensor, device="cpu"))
        return torchvision.models.get_model(name, **options, **extra)


def seed(model, *inputs, gated=False):
    """Fresh weights, scaled layer by layer on `inputs` so that the signal neither fades nor grows.

    A model's own initialisation often gives the same output for every input, and so would hide any fault.
    Gates and smooth activations amplify rounding at a spread of 1, so a `gated` model has mild gates and wide features.
    """
    torch.manual_seed(0)

    def rescale(layer, inputs, output):
        scale = output.std() / (1 if not gated else 0.5 if output.shape[2:] == (1, 1) else 8)
        layer.weight /= scale
        if layer.bias is not None:
            layer.bias /= scale
        return output / scale

    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("num_batches_tracked"):
                tensor.zero_()
            if not tensor.is_floating_point() or ".dfl." in name:
                continue
            if name.endswith(("running_var", "layer_scale")) or (name.endswith("weight") and tensor.ndim == 1):
                tensor.uniform_(0.7, 1.3)
            else:
                tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.05)
        kinds = torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear
        layers = [m for name, m in model.named_modules() if isinstance(m, kinds) and ".dfl." not in name]
        hooks = [layer.register_forward_hook(rescale) for layer in layers]
        model.eval()(*map(torch.as_tensor, inputs))
    for hook in hooks:
        hook.remove()
    return model.requires_grad_(False)


def enliven(model, *inputs):
    """A model's own initial weights, without the zeros that silence a branch or the statistics that let a signal die.

    It changes less than `seed`, and so suits models whose layers it doesn't know.
    """
    torch.manual_seed(0)
    norms = [module for module in model.modules() if hasattr(module, "running_var")]
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.abs().max() < 1e-3 or (weight == 1).all():
                is_gain = weight.squeeze().ndim < 2 and "bias" not in name
                weight.uniform_(0.3, 0.7) if is_gain else weight.normal_(0, 0.03)
        model.eval()
        for norm in norms:
            norm.training, norm.momentum = True, 1.0
        model(*inputs)
        for norm in norms:
            if norm.running_var is not None:
                norm.running_var += 0.1 * norm.running_var.mean()  # or a dead channel would amplify rounding
    return model.eval().requires_grad_(False)


def check(actual, expected, runner, record_property, gpu_limit):
    """Holds a batch's results to the reference, and makes sure that another input's results wouldn't have passed.

    RTX computes fp32 convolutions and matmuls in TF32. `gpu_limit` is about twice the error that this gives the model.
    """
    limit = gpu_limit if runner.on_gpu else 1e-4
    assert relative_error(expected[0], expected[1]) > 0.1
    error = relative_error(actual, expected)
    record_property("error", float(error))
    assert error < limit


def images(count, height, width):
    """Noise, each image with colours and contrast of its own, so that pooling doesn't make them alike."""
    return noise(count, 3, height, width) * np.abs(noise(count, 3, 1, 1, seed=1)) + noise(count, 3, 1, 1, seed=2)
