"""Sentence embeddings."""

import argparse
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl.command import dim, hub_id

from ..models.spec import ModelSpec
from .base import Base, Sample, read_lines, span

POSITIONS = 512


class Task(Base):
    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace) -> None:
        super().__init__(name, spec, args)
        self.length = dim("length", args.size)
        if span(self.length)[2] > POSITIONS:
            raise td.ArgumentError(f"{name} takes at most {POSITIONS} tokens, but got --size {args.size}")

    def inputs(self) -> list[td.Input]:
        return [td.Input(name, (self.batch, self.length), "int64") for name in ("input_ids", "attention_mask")]

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The one that lies with the weights, or else the default weights'."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from tokenizers import Tokenizer

        source = self.args.weights or self.spec.weights or ""
        weights = Path(os.path.expanduser(source))
        beside = (weights if weights.is_dir() else weights.parent) / "tokenizer.json"
        repo, revision, _ = hub_id(str(self.spec.weights) if weights.exists() else source)
        remote: dict[str, Any] = {"repo_id": repo, "filename": "tokenizer.json", "revision": revision}
        try:
            file = beside if beside.is_file() else try_to_load_from_cache(**remote) or hf_hub_download(**remote)
            return Tokenizer.from_file(str(file))
        except Exception as error:  # both libraries raise all kinds
            cause = str(error).partition("\n")[0][:120]
            raise td.CheckpointError(f"can't get tokenizer.json ({cause}); put it beside the weights") from None

    def read(self, items: Iterable[str]) -> Iterator[Sample]:
        least, _, most = span(self.length)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(most)
        texts = [text.encode(errors="replace").decode() for text in items]
        encodings = self.tokenizer.encode_batch(texts)
        length = max(least, *map(len, encodings))
        for text, encoding in zip(texts, encodings):
            encoding.pad(length)
            yield Sample(text, (np.array(encoding.ids), np.array(encoding.attention_mask)))

    def items_in(self, folder: Path) -> Sequence[str]:
        return [line for path in sorted(folder.rglob("*.txt")) for line in read_lines(path)]

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        samples, vectors = zip(*results)
        for number, (sample, vector) in enumerate(zip(samples, vectors), 1):
            print(f"{number}: {sample.name}\n  [{', '.join(f'{v:.4f}' for v in vector[:5])}, ...] of {len(vector)}")
        if len(vectors) > 1:
            print("Cosine similarity")
            for number, row in enumerate(np.inner(vectors, vectors), 1):
                print(f"{number:3}: {' '.join(f'{value:6.3f}' for value in row)}")
