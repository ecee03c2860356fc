"""Timings and quality beside the peers. `python -m benchmarks [name ...]` runs them."""
