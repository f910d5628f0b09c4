"""Finding the config that describes a checkpoint, and passing over one that merely lies near it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..spec import ModelSpec
from .config import Config, read_json

# timm's model_args that the weights' shapes tell, or that only training reads.
_HARMLESS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}


def find(name: str, spec: ModelSpec, checkpoint: Any) -> Config | None:
    """The config that the model carries, if it is whole, or else the one that lies with its weights."""
    for config in _candidates(checkpoint):
        if _is_timms(name, config) if config.library == "timm" else _is_transformers(spec, config):
            return config
    return None


def options(name: str, spec: ModelSpec, config: Config) -> dict[str, Any]:
    """The options that a config sets. What none can express is refused."""
    if config.library == "transformers":
        assert spec.transformers
        config.require(model_type=spec.transformers.model_type)
        return spec.transformers.options(config)
    if config.checkpoint.module:  # its layers say more
        return {}
    if config.get("architecture").removeprefix("tv_").removeprefix("gluon_") != name:
        config.refuse("architecture", f"is {name}")
    arguments, found = config.within("model_args"), dict[str, Any]()
    for settings in config, arguments:
        settings.require(global_pool="avg")
    for field in sorted(arguments.fields.keys() - _HARMLESS - {"global_pool"}):
        found |= spec.timm_options(arguments, field)
    return found


def _candidates(checkpoint: Any) -> Iterator[Config]:
    source = checkpoint.source
    if checkpoint.module:
        for module in _outermost(checkpoint.module):
            library, attributes = module.package.partition(".")[0], module.attributes
            whole = Config(library, attributes, source, checkpoint)
            if library == "transformers" and "config" in attributes:
                # The type is an attribute of the config's class, and names the model's package.
                fields = {**whole.within("config").fields, "model_type": module.package.split(".")[-2]}
                yield Config(library, fields, f"the config of {source}", checkpoint)
            elif library == "timm" and "pretrained_cfg" in attributes:
                fields = {"pretrained_cfg": attributes["pretrained_cfg"], **whole.within("pretrained_cfg").fields}
                yield Config(library, fields, source, checkpoint)
    elif (path := checkpoint.beside("config.json")) and is_a_librarys(path):
        fields = read_json(path)
        if isinstance(fields, dict):
            library = "timm" if "architecture" in fields else "transformers"
            yield Config(library, fields, f"the config.json of {source}", checkpoint)


def is_a_librarys(path: Path) -> bool:
    """Another tool's config.json may hold anything, whereas a damaged one of theirs must not be passed over."""
    content = path.read_bytes() if os.access(path, os.R_OK) else b""
    return any(
        field in content for field in (b'"model_type"', b'"architectures"', b'"pretrained_cfg"', b'"arch": "crnn')
    )


def _outermost(module: Any) -> Iterator[Any]:
    """The first modules from a library's models, within whatever wraps them."""
    if module.package.startswith(("transformers.models.", "timm.models.", "torchvision.models.")):
        yield module
    else:
        for child in module.children.values():
            yield from _outermost(child)


def _is_timms(name: str, config: Config) -> bool:
    """By the family, the numbers in its name and the class count, since timm's keys are often torchvision's."""
    architecture, classes = config.get("architecture"), config.get("num_classes")
    if not isinstance(architecture, str) or name.removeprefix("wide_")[:5] not in architecture:
        return False
    if re.findall(r"\d+", architecture) != re.findall(r"\d+", name):
        return False
    sizes = {array.size for key, array in config.checkpoint.items() if key.endswith("bias")}
    return bool(config.checkpoint.module) or not isinstance(classes, int) or classes in sizes


def _is_transformers(spec: ModelSpec, config: Config) -> bool:
    """One of another type, such as RoBERTa's with BERT's keys, must state the weights' sizes to count as theirs."""
    if not spec.transformers or not config.get("model_type"):
        return False
    if (sizes := spec.transformers.sizes(config.checkpoint)) is None:
        return False
    if config.checkpoint.module:
        return True
    same = config.get("model_type") == spec.transformers.model_type
    return all(config.get(field, size if same else None) == size for field, size in sizes.items())
