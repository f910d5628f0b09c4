"""Custom nodes: their kernels, and TensorRT plugins."""
