"""A class for every pixel, from a model that was trained at one scale."""

from trtdsl.frames import Placement

from . import segmentation


class Task(segmentation.Task):
    def placement(self, width: int, height: int) -> Placement:
        return self.by_shorter_side(width, height)
