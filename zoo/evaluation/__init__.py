"""Scoring a predictor on a labelled folder."""

from .labelled import LabelledSet
from .loading import load
from .scores import ClassScores, Scores

__all__ = ["ClassScores", "LabelledSet", "Scores", "load"]
