"""CRNN, which reads a word, with docTR's keys."""

import dataclasses
import string
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

import trtdsl as td
from trtdsl import Tensor, nn

from . import mobilenet, vgg
from .records.config import read_json
from .spec import ModelSpec, Preprocessing
from .spelling import stored

LATIN = string.digits + string.ascii_letters + string.punctuation
FRENCH = LATIN + "°£€¥¢฿àâéèêëîïôùûüçÀÂÉÈÊËÎÏÔÙÛÜÇ"
OLD_FRENCH = LATIN + "°àâéèêëîïôùûçÀÂÉÈËÎÏÔÙÛÇ£€¥¢฿"
# The alphabets of docTR's own files, by the checksum in their names.
PUBLISHED = {"0417f351": FRENCH, "3b919a02": FRENCH, "f5259ec2": FRENCH, "9762b0b0": OLD_FRENCH}
USUAL = Preprocessing(size="32x128", mean=(0.694, 0.695, 0.693), std=(0.299, 0.296, 0.301))


class CRNN(nn.Module):
    """Returns logits (batch, width / 4, classes) for CTC. The classes are the alphabet's characters, then the blank.

    The backbone gives `channels` for each 32 pixels of `height`. Loading sets `names` if the alphabet is recorded.
    """

    def __init__(
        self, backbone: Callable[[], nn.Module], channels: int, num_classes: int = len(FRENCH) + 1,
        rnn_units: int = 128, height: int = 32,
    ) -> None:  # fmt: skip
        self.feat_extractor, self.num_classes, self.height = backbone(), num_classes, height
        self.decoder = nn.LSTM(channels * (height // 32), rnn_units, 2, batch_first=True, bidirectional=True)
        self.linear = nn.Linear(2 * rnn_units, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.feat_extractor(x).flatten(1, 2).transpose(1, 2)
        return self.linear(self.decoder(columns)[0])

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        """Also reads the config.json that docTR saves beside its weights, unless that is another model's."""
        checkpoint = td.read_checkpoint(source, entry=entry)
        super().load(checkpoint, rename=rename)
        self.names = list(PUBLISHED.get(Path(checkpoint.source).stem[-8:], "")) or None
        self.preprocessing = dataclasses.replace(USUAL, size=f"{self.height}x{4 * self.height}")
        path = None if self.names else checkpoint.beside("config.json")
        match path and read_json(path):
            case {"arch": str(arch), "vocab": str(vocab), "input_shape": [3, h, w], "mean": [*mean], "std": [*std]}:
                if arch.startswith("crnn") and len(vocab) + 1 == self.num_classes:
                    self.names = list(vocab)
                    self.preprocessing = Preprocessing(size=f"{h}x{w}", mean=tuple(mean), std=tuple(std))
        return self


def wide_vgg() -> nn.Module:
    """The last three stages halve only the height."""
    layers = list(vgg.vgg16_bn().features)
    return nn.Sequential(*(nn.MaxPool2d((2, 1)) if n in (23, 33, 43) else layer for n, layer in enumerate(layers)))


def wide_mobilenet(classifier: Callable[[], mobilenet.MobileNetV3], blocks: Sequence[int]) -> nn.Module:
    """These blocks halve only the height."""
    features: Any = classifier().features
    for n in blocks:
        features[n].block[1][0].stride = (2, 1)
    return features


def options_in(channels: int, state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    gates, weight, head = (stored(state, key) for key in ("decoder.bias_ih_l0", "decoder.weight_ih_l0", "linear.bias"))
    if gates is None or weight is None or head is None:
        return {}
    rows, rest = divmod(weight.size // gates.size, channels)
    return {"num_classes": head.size, "rnn_units": gates.size // 4, "height": 32 if rest else 32 * rows}


crnn_vgg16_bn = partial(CRNN, wide_vgg, 512)
crnn_mobilenet_v3_small = partial(CRNN, partial(wide_mobilenet, mobilenet.mobilenet_v3_small, (2, 4, 9)), 576)
crnn_mobilenet_v3_large = partial(CRNN, partial(wide_mobilenet, mobilenet.mobilenet_v3_large, (4, 7, 13)), 960)


def spec(model: partial[CRNN]) -> ModelSpec:
    options = partial(options_in, model.args[1])
    return ModelSpec(model, USUAL, task="text_recognition", checkpoint_format="a docTR .pt", infer_options=options)


MODELS = {
    "crnn_vgg16_bn": spec(crnn_vgg16_bn),
    "crnn_mobilenet_v3_small": spec(crnn_mobilenet_v3_small),
    "crnn_mobilenet_v3_large": spec(crnn_mobilenet_v3_large),
}
