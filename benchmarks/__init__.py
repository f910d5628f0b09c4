"""Measures what docs/performance.md reports. Run `python -m benchmarks` from a checkout."""
