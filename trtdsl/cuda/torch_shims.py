"""What models ask of `torch.cuda`. The answers are the same on every machine, so that the network is too."""

from typing import Any


class device(str):
    """A device's name. TensorRT places every tensor itself."""

    def __new__(cls, type: Any, index: int | None = None) -> "device":
        if isinstance(type, int):
            type, index = "cuda", type
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        """The name without its index, such as "cuda"."""
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """The number after the colon, if there is one."""
        return int(self.partition(":")[2]) if ":" in self else None


def is_available() -> bool:
    """Always true, as `x.is_cuda` is: a network is for a GPU wherever it is traced. `td.has_gpu()` asks the machine."""
    return True


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Always true. Building checks the precision against the GPUs that the engine is for."""
    return True


def current_device() -> int:
    """Always 0. An engine's GPU is chosen with `device=`."""
    return 0


def empty_cache() -> None:
    """Does nothing: tracing takes no device memory."""


def manual_seed(seed: int) -> None:
    """Does nothing: a network draws no random numbers."""


manual_seed_all = manual_seed
