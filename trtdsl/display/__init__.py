"""Models, networks and engines as tables and drawings, for a terminal or a notebook.

It imports none of those classes, since they import it.
"""

from .drawing import Drawing, draw
from .objects import engine_html, model_html, network_html, speed
from .summary import Summary, summary

__all__ = ["Drawing", "Summary", "draw", "engine_html", "model_html", "network_html", "speed", "summary"]
