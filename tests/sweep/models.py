"""Which models are swept. Each family's smallest is guessed from the names, since creating them all takes minutes."""

import re

import timm
import torchvision

TORCHVISION = [
    "alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s", "googlenet", "inception_v3",
    "maxvit_t", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small", "regnet_x_400mf", "regnet_y_400mf", "resnet18",
    "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1", "swin_t", "swin_v2_t", "vgg11_bn", "vit_b_32",
    "wide_resnet50_2", "deeplabv3_mobilenet_v3_large", "deeplabv3_resnet50", "fcn_resnet50",
    "lraspp_mobilenet_v3_large",
]  # fmt: skip
_SIZES = [
    "atto|zepto|femto", "pico|nano|xx_?s|xxt|_n\\d?$", "tiny|_ti?\\d?(_|$)|x_?s(mall)?", "small|mini|_s\\d*(_|$)", "",
    "base|medium", "large|huge|giant|so400|_xl",
]  # fmt: skip


def _size(name):
    rank = next((rank for rank, words in enumerate(_SIZES) if words and re.search(words, name)), _SIZES.index(""))
    return rank, [int(number) for number in re.findall(r"\d+", name)], name


def names():
    families = ([n for n in timm.list_models(module=family) if "test_" not in n] for family in timm.list_modules())
    smallest = [min(family, key=_size) for family in families if family]
    return [f"timm/{name}" for name in smallest] + [f"torchvision/{name}" for name in TORCHVISION]


def create(name):
    """The model, and the height and width of its pictures."""
    library, _, name = name.partition("/")
    if library == "timm":
        model = timm.create_model(name)
        return model, model.pretrained_cfg["input_size"][1:]
    segments = name in torchvision.models.list_models(torchvision.models.segmentation)
    model = torchvision.models.get_model(name, **({"weights_backbone": None} if segments else {}))
    return model, (299, 299) if name == "inception_v3" else (224, 224)
