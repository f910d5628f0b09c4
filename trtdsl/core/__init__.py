"""What every stage shares: types, sizes, signatures, atomic files and wording. None of it needs TensorRT."""
