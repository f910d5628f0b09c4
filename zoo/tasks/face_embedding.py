"""A vector for each aligned face."""

from trtdsl import ArgumentError, Input
from trtdsl.frames import Placement

from ..results.faces import SIDE
from . import embedding
from .base import span


class Task(embedding.Task):
    def inputs(self) -> list[Input]:
        if {*span(self.height), *span(self.width)} != {SIDE}:
            raise ArgumentError(f"{self.name} takes only --size {SIDE}, but got {self.size}")
        return super().inputs()

    def placement(self, width: int, height: int) -> Placement:
        if (width, height) != (SIDE, SIDE):
            self.note(
                f"{self.name} expects aligned faces of {SIDE} × {SIDE} pixels, and its embedding of any other image "
                "means little; `aligned_faces()` of a RetinaFace result gives them"
            )
        return super().placement(width, height)
