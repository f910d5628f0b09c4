"""`SerializedEngine`: an engine's plans and all that we know about them, with its JSON form."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core import dtypes
from ..core.signature import Dim, Input, Output
from ..errors import EngineError
from ..plugins.kernel import Kernel
from ..plugins.program import Program

FORMAT, VERSION = "trtdsl-engine", 2  # only an engine with our own kernels needs more than version 1
_PLAIN = ("form", "plugins", "precision", "rewrites", "target", "structure", "notes", "modules")  # JSON as they are
_OPTIONAL = ("verdict", "expected", "dla_core", "batch")  # likewise, but a file may lack them


@dataclass(frozen=True)
class Stage:
    """A plan or a kernel, by its index. Stages pass tensors on by name."""

    plan: int | None = None
    carried: dict[str, str] = field(default_factory=dict)  # a plan's inputs that are an earlier plan's outputs
    kernel: int | None = None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SerializedEngine:
    """For a plan from another tool, `inputs` is None until a GPU has read them from it."""

    plans: list[bytes] = field(repr=False)
    stages: list[Stage] = field(default_factory=lambda: [Stage(plan=0)])
    inputs: list[Input] | None = None
    outputs: list[Output] = field(default_factory=list)
    form: Any = None  # see signature.assemble
    profiles: list[list[Dim]] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    plugins: list[dict[str, Any]] = field(default_factory=list)  # name, version, namespace and library of C++ plugins
    modules: dict[str, str] = field(default_factory=dict, repr=False)  # each layer's module path
    precision: str = "unknown"
    rewrites: list[str] = field(default_factory=list)
    target: str = "an unknown GPU"
    structure: str | None = None  # a refittable network's checksum, without its weights
    notes: dict[str, Any] = field(default_factory=dict)  # the user's own
    verdict: str | None = None
    expected: str | None = field(default=None, repr=False)  # see expected.encode
    dla_core: int | None = None
    batch: str | None = None  # a Dim along which rows are independent, where the other Dims have exact profiles
    # The caller's choices, which no file may make:
    allow_code: bool = field(default=False, compare=False)  # whether host code within a plan may run
    lean_runtime: str | None = field(default=None, compare=False)  # the library that loads the plans

    @property
    def is_bundle(self) -> bool:
        return any(stage.kernel is not None for stage in self.stages)

    @property
    def programs(self) -> dict[int, Program]:
        """The runs of our own kernels, by their indices."""
        return {index: kernel for index, kernel in enumerate(self.kernels) if isinstance(kernel, Program)}

    @property
    def custom_nodes(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if not isinstance(kernel, Program)]

    def to_json(self) -> dict[str, Any]:
        def sizes(shape: Any) -> list[Any]:
            return [dataclasses.asdict(size) if isinstance(size, Dim) else size for size in shape]

        return {
            "format": FORMAT,
            "version": VERSION if self.programs else 1,
            "inputs": [{"name": s.name, "shape": sizes(s.shape), "dtype": s.dtype.name} for s in self.inputs or ()],
            "outputs": [{"name": s.name, "shape": s.shape, "dtype": s.dtype.name} for s in self.outputs],
            "profiles": [sizes(profile) for profile in self.profiles],
            "steps": [dataclasses.asdict(stage) for stage in self.stages],
            "kernels": [kernel.to_json() for kernel in self.kernels],
            **{name: getattr(self, name) for name in _PLAIN},
            **{name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None},
        }

    @classmethod
    def from_json(
        cls, data: dict[str, Any], plans: list[bytes], constants: Mapping[int, bytes] = {}
    ) -> "SerializedEngine":
        def sizes(shape: Any) -> list[Any]:
            return [Dim(**size) if isinstance(size, dict) else size for size in shape]

        check_version(data)
        return dataclasses.replace(
            cls(plans, **{name: data[name] for name in _PLAIN}),
            **{name: data[name] for name in _OPTIONAL if name in data},
            inputs=[Input(s["name"], sizes(s["shape"]), s["dtype"]) for s in data["inputs"]],
            outputs=[Output(s["name"], tuple(s["shape"]), dtypes.as_dtype(s["dtype"])) for s in data["outputs"]],
            profiles=[sizes(profile) for profile in data["profiles"]],
            stages=[Stage(**stage) for stage in data["steps"]],
            kernels=[
                Program.with_constants(kernel, constants[index]) if "steps" in kernel else Kernel.from_json(kernel)
                for index, kernel in enumerate(data["kernels"])
            ],
        )


def check_version(data: dict[str, Any]) -> None:
    if data["format"] != FORMAT:
        raise KeyError("format")
    if data["version"] > VERSION:
        raise EngineError(
            f"it has format version {data['version']}, but this trtdsl reads up to {VERSION}; upgrade trtdsl"
        )
