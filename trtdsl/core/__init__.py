"""What every stage shares: element types, size expressions, signatures and atomic files. None of it needs TensorRT."""
