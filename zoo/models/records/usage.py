"""What a config says of using the model: the names of its classes, and how its input is prepared."""

import dataclasses
import statistics
import warnings
from collections.abc import Mapping
from typing import Any

import trtdsl as td

from ..spec import ModelSpec, Preprocessing
from .config import Config

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers


def names(config: Config, count: int | None) -> list[str] | None:
    """None unless each of the `count` classes has one. transformers' LABEL_0 and so on are no names."""
    labels = config.get("id2label") or config.get("label_names") or ()
    by_index = {str(k): v for k, v in (labels.items() if isinstance(labels, Mapping) else enumerate(labels))}
    if not count or by_index.keys() != {str(index) for index in range(count)}:
        return None
    found = [str(by_index[str(index)]) for index in range(count)]
    return None if found == [f"LABEL_{index}" for index in range(count)] else found


def preprocessing(config: Config, spec: ModelSpec, usual: Preprocessing) -> Preprocessing | None:
    """`usual`, with whatever the config records in its place."""
    if config.library == "timm":
        settings, read = config.within("pretrained_cfg"), _from_timm
    elif spec.task == "sentences":
        settings, read = config.beside("sentence_bert_config.json"), _from_sentence_transformers  # type: ignore[assignment]
    else:
        settings = config.beside("preprocessor_config.json")  # type: ignore[assignment]
        read = _from_classifier if spec.task in ("classification", "embedding") else _from_detector
    if not settings or not settings.fields:
        return None
    try:
        found = dataclasses.replace(usual, **read(settings, usual))
        if found.interpolation not in _FILTERS or len(found.mean) != len(found.std) or min(found.std) <= 0:
            raise ValueError("its filter, mean or std is none that can be used")
    except (TypeError, ValueError, LookupError, ZeroDivisionError) as error:
        raise td.CheckpointError(f"can't make sense of {settings.where} ({error}); mend or delete it") from None
    return found


def for_channels(found: Preprocessing, count: int) -> Preprocessing:
    """With a mean and a deviation for each of `count` channels: if it has another number, their averages."""
    if len(found.mean) == count:
        return found
    mean, std = ((round(statistics.fmean(values), 6),) * count for values in (found.mean, found.std))
    return dataclasses.replace(found, mean=mean, std=std)


def _from_timm(settings: Config, usual: Preprocessing) -> dict[str, Any]:
    found: dict[str, Any] = {
        name: tuple(map(float, settings.get(name, getattr(usual, name)))) for name in ("mean", "std")
    }
    found["interpolation"] = settings.get("interpolation", usual.interpolation)
    _, height, width = settings.get("input_size", [3, usual.size, usual.size])
    share, mode = settings.get("crop_pct", 0.875), settings.get("crop_mode", "center")
    if height == width and (mode == "center" or (mode, share) == ("squash", 1)):
        return found | {"size": int(height), "resize": int(height / share) if mode == "center" else 0}
    return found | _unfollowed(settings)


def _from_sentence_transformers(settings: Config, usual: Preprocessing) -> dict[str, Any]:
    most = int(settings.get("max_seq_length", 256))
    return {"size": f"2:{min(32, most)}:{most}"}


def _pixels(settings: Config, usual: Preprocessing) -> dict[str, Any]:
    """transformers' filter and statistics, the latter for pixels from 0 to 1 whatever it scales them to."""
    top = round(255 * settings.get("rescale_factor", 1 / 255), 6) if settings.get("do_rescale", True) else 255
    mean, std = settings.get("image_mean", usual.mean), settings.get("image_std", usual.std)
    if not settings.get("do_normalize", True):
        mean, std = 0, 1
    lists = [values if isinstance(values, list | tuple) else [values] * 3 for values in (mean, std)]
    mean, std = (tuple(value / top for value in values) for values in lists)
    return {"mean": mean, "std": std, "interpolation": _FILTERS[settings.get("resample", 2)]}


def _square(size: Any) -> int | None:
    sides = {size.get("height"), size.get("width")} if isinstance(size, Mapping) else {size}
    return int(side) if len(sides) == 1 and (side := sides.pop()) else None


def _from_classifier(settings: Config, usual: Preprocessing) -> dict[str, Any]:
    found, size = _pixels(settings, usual), settings.get("size", usual.size)
    shorter = size.get("shortest_edge") if isinstance(size, Mapping) else size
    if not settings.get("do_resize", True):
        return found
    if shorter and (share := settings.get("crop_pct")):  # ConvNeXt's processor, which stretches from 384 pixels up
        return found | {"size": int(shorter), "resize": int(shorter / share) if shorter < 384 else 0}
    if not settings.get("do_center_crop"):
        return found | ({"size": side, "resize": 0} if (side := _square(size)) else _unfollowed(settings))
    crop = _square(settings.get("crop_size"))
    if crop and crop == _square(size) and isinstance(size, Mapping):
        return found | {"size": crop, "resize": 0}
    return found | ({"size": crop, "resize": int(shorter)} if crop and shorter else _unfollowed(settings))


def _from_detector(settings: Config, usual: Preprocessing) -> dict[str, Any]:
    found, size = _pixels(settings, usual), settings.get("size", 800)
    if not isinstance(size, Mapping):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size", 1333)}
    if not settings.get("do_resize", True):
        return found
    if size.get("height"):
        return found | {"size": f"{int(size['height'])}x{int(size['width'])}"}
    if (shorter := size.get("shortest_edge")) and (longer := size.get("longest_edge")):
        return found | {"size": f"{min(64, shorter)}:{shorter}:{max(shorter, longer)}"}
    return found | _unfollowed(settings)


def _unfollowed(settings: Config) -> dict[str, Any]:
    warnings.warn(f"{settings.where} resizes images in a way that the zoo lacks, so its own is used", stacklevel=2)
    return {}
