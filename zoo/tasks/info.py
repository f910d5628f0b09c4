"""What a task has to know of the loaded model. It is saved with an engine, which so runs without the model."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from ..models.spec import ModelSpec, Preprocessing


@dataclass(frozen=True)
class ModelInfo:
    preprocessing: Preprocessing
    found: dict[str, Any] = field(default_factory=dict)  # the model's options that its checkpoint set
    names: list[str] | None = None
    task: str | None = None  # where a family has several
    num_classes: int | None = None
    stride: int = 32
    gives_probabilities: bool = False

    @classmethod
    def of(cls, model: Any, spec: ModelSpec, source: str, found: dict[str, Any]) -> "ModelInfo":
        own = getattr(model, "preprocessing", None) or spec.infer_preprocessing(source, model)
        preprocessing = own or spec.preprocessing
        if not own and (size := getattr(model, "size", None)):
            height, width = (side + -side % model.stride for side in size)
            preprocessing = dataclasses.replace(preprocessing, size=height if height == width else f"{height}x{width}")
        if (channels := getattr(model, "channels", None)) and channels != len(preprocessing.mean):
            mean, std = (values[:1] * channels for values in (preprocessing.mean, preprocessing.std))
            preprocessing = dataclasses.replace(preprocessing, mean=mean, std=std)
        facts: dict[str, Any] = {"num_classes": found.get("num_classes")}
        facts.update((name, getattr(model, name)) for name in _FACTS if hasattr(model, name))
        return cls(preprocessing, found, **facts)

    def notes(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in _FACTS}
        return {"preprocessing": dataclasses.asdict(self.preprocessing), "found": self.found, "model": facts}

    @classmethod
    def from_notes(cls, notes: dict[str, Any], spec: ModelSpec) -> "ModelInfo":
        facts = {"num_classes": notes["found"].get("num_classes")} | notes.get("model", {})
        return cls(dataclasses.replace(spec.preprocessing, **notes["preprocessing"]), notes["found"], **facts)


_FACTS = "names", "task", "num_classes", "stride", "gives_probabilities"
