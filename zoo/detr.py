"""`zoo.models.detr` under its released path, as a file so that type checkers find it too."""

from .models.detr import *  # noqa: F403
