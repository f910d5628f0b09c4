"""Keys that training tools leave in a checkpoint, and that no float weight depends on."""

import re
from collections.abc import Collection, Mapping

from .report import some

_OBSERVED = "scale|zero_point|eps|(min|max)_vals?|histogram|(fake_quant|observer|static|learning)_enabled"
_QUANTIZATION = "ranges from quantization-aware training or calibration, so the model gets the unquantized weights"
_KINDS = {
    "counters": re.compile(r"(^|\.)(n_averaged|num_updates|initted|num_batches_tracked)$"),
    "a profiler's counts": re.compile(r"(^|\.)total_(ops|params)$"),
    _QUANTIZATION: re.compile(
        r"quantizers?(\.\d+)?\._(global_)?amax$"
        rf"|(^|\.)(weight_fake_quant|activation_post_process(_\d+)?)\.({_OBSERVED})$"
    ),
}
# Names that a model may use too, so they count only beside an EMA's own counter.
_BESIDE = {"step": "initted", "decay": "num_updates"}


def find_extras(keys: Collection[str]) -> dict[str, str]:
    """What each such key holds."""
    found = {key: kind for key in keys for kind, pattern in _KINDS.items() if pattern.search(key)}
    for key in keys:
        owner, dot, name = key.rpartition(".")
        if name in _BESIDE and owner + dot + _BESIDE[name] in found:
            found[key] = "counters"
    return found


def describe_extras(source: str, extras: Mapping[str, str]) -> str:
    kinds = {kind: [key for key in extras if extras[key] == kind] for kind in extras.values()}
    return f"passed over in {source}: " + "; ".join(f"{some(keys, 3)} ({kind})" for kind, keys in kinds.items())
