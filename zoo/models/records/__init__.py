"""Following what a checkpoint records: its shapes, the configs beside it, and the layers of a model saved whole."""
