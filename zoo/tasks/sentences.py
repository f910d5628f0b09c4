"""Sentence embeddings."""

import argparse
import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl.command import dim, hub_id

from ..models.spec import ModelSpec
from ..results import Result
from ..results.text import compared
from .base import Base, OnError, Sample, read_lines, span
from .info import ModelInfo

POSITIONS = 512


class Task(Base):
    kind = "embed"

    def __init__(self, name: str, spec: ModelSpec, args: argparse.Namespace, info: ModelInfo) -> None:
        super().__init__(name, spec, args, info)
        self.length = dim("length", self.size)
        if span(self.length)[2] > POSITIONS:
            raise td.ArgumentError(f"{name} takes at most {POSITIONS} tokens, but got --size {self.size}")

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

    def notes(self) -> dict[str, Any]:
        with contextlib.suppress(td.CheckpointError):  # the engine is of use without it
            return super().notes() | ({} if self.args.random_weights else {"tokenizer": self.tokenizer.to_str()})
        return super().notes()

    def restore(self, notes: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        if "tokenizer" in notes:
            self.tokenizer = Tokenizer.from_str(notes["tokenizer"])

    def sample(self, source: Any, on_host: bool = True) -> Sample:
        if not isinstance(source, str):
            raise td.ArgumentError(f"{self.name} takes a sentence, but got a {type(source).__name__}; map takes many")
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(span(self.length)[2])
        encoding = self.tokenizer.encode(text := source.encode(errors="replace").decode())
        return Sample(Result(self.kind, text), (np.array(encoding.ids), np.array(encoding.attention_mask)))

    def samples(self, sources: Any, on_error: OnError = None, on_host: bool = True) -> Iterator[Sample]:
        return map(self.sample, [sources] if isinstance(sources, str) else sources)

    def stacked(self, rows: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        length = max(span(self.length)[0], *(len(ids) for ids, _ in rows))
        return super().stacked([tuple(np.pad(array, (0, length - len(array))) for array in row) for row in rows])

    def items_in(self, folder: Path) -> Sequence[str]:
        return [line for path in sorted(folder.rglob("*.txt")) for line in read_lines(path)]

    def decode(self, sample: Sample, outputs: Any) -> None:
        sample.result.embedding = outputs

    def describe(self, results: Iterable[Result]) -> Iterator[str]:
        return compared(results)
