"""Recognising left-over keys that change a layer's result, so that no one is told to rename or drop them."""

import re
from collections.abc import Collection

_PATTERNS = {
    r"(^|[._])(lora|lokr|hada|ia3|oft|boft|vera)([._]|$)|(^|\.)base_layer\.": (
        "is part of a LoRA or another adapter, whose scale the file doesn't hold. Merge it and save the model again: "
        "with PEFT, model = model.merge_and_unload(); for LoRA by hand, add alpha / rank * B @ A to the weight and "
        "delete A and B. loralib adds that itself in eval(), so after it only delete them"
    ),
    r"(^|\.)parametrizations\.": (
        "belongs to a parametrization, whose function the file doesn't hold. In torch, call eval() and then "
        "torch.nn.utils.parametrize.remove_parametrizations(layer, name), and save the model again"
    ),
    r"pre_quant_scale$": (
        "is SmoothQuant's or AWQ's scale for a layer's input, by which its weight was divided. Load the checkpoint "
        "from before quantization, or multiply each input channel of the weight by it and delete the key"
    ),
    r"(^|\.)(weight_(scale(_inv|_2)?|zero_point|packed)|qweight|qzeros|SCB)$|quantizer\._(double_)?scale$": (
        "belongs to a weight that is stored quantized. Load the checkpoint from before quantization"
    ),
    r"(^|[._])(ema|shadow)([._]|$)": (
        "looks like an averaged (EMA) copy, which is often the one meant for inference. Choose one set of weights: "
        "with entry= if it has a prefix of its own, or else with a rename= that drops the other"
    ),
}
_PART = re.compile(r"(.+)_(g|v|u|orig|mask)")
_PARTS = (
    "is a part of a weight under weight_norm, spectral_norm or pruning, and not the weight itself. "
    "Keep all of its parts, and if the layer has another name in the model, rename them together"
)
_FUSED = (
    "belongs to a BatchNorm that quantization-aware training moved into the layer before it, and the weights need it. "
    "Pass a rename= that gives the keys under .bn the name of the model's BatchNorm"
)
_LACKED = "belongs to a layer that the model has, and changes its result. Create that layer as it was trained"


def find_causes(unexpected: Collection[str], used: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """For each unexpected key that is recognised, the rest of a sentence about it."""
    layers = {key.rpartition(".")[0] for key in used}

    def cause(key: str) -> str | None:
        layer, _, name = key.rpartition(".")
        if found := next((text for pattern, text in _PATTERNS.items() if re.search(pattern, key)), None):
            return found
        if (part := _PART.fullmatch(name)) and part[1].startswith(("weight", "bias")) and name != "bias_v":
            return _PARTS
        if f".{layer}".endswith(".bn") and layer.removesuffix("bn") + "weight" in stored:
            return _FUSED
        return _LACKED if layer in layers and name in ("weight", "bias", "running_mean", "running_var") else None

    return {key: text for key in unexpected if (text := cause(key))}


def spoil_weights(causes: dict[str, str]) -> dict[str, str]:
    """Those that leave a loaded weight wrong, or unloaded, in a way that a list of unexpected keys doesn't show."""
    return {key: text for key, text in causes.items() if text not in (_PARTS, _LACKED)}
