"""Functions that emit layers, one file for each family."""

from . import methods

methods.attach()
