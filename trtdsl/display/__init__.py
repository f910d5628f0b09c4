"""Models, networks and engines as tables and drawings, for a terminal or a notebook."""

from .drawing import Drawing, draw
from .objects import ModuleTree, engine_html, model_html, network_html, speed
from .summary import Summary, summary

__all__ = ["Drawing", "ModuleTree", "Summary", "draw", "engine_html", "model_html", "network_html", "speed", "summary"]
