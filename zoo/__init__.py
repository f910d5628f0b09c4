"""Models that load upstream checkpoints as they are."""
