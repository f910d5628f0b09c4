"""`Picture`: what drawings and reports share, which is to be saved as a file that needs nothing else."""

import abc
import os

from ..core import writing
from ..core.paths import as_path
from ..errors import ArgumentError


class Picture(abc.ABC):
    @property
    @abc.abstractmethod
    def svg(self) -> str:
        """The picture alone."""

    @abc.abstractmethod
    def _repr_html_(self) -> str:
        """The picture with all that goes with it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture as .svg, or all that a notebook would show as .html."""
        suffix = as_path(path).suffix.lower()
        if suffix == ".svg":
            content = self.svg
        elif suffix in (".html", ".htm"):
            content = f'<!DOCTYPE html><meta charset="utf-8"><title>trtdsl</title>{self._repr_html_()}'
        else:
            raise ArgumentError(f"a {type(self).__name__} is saved as .svg or .html, but got {os.fspath(path)!r}")
        writing.write(path, content.encode(), ArgumentError)
