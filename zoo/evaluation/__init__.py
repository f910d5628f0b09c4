"""Scoring a predictor on a labelled folder."""
