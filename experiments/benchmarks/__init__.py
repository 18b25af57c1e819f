"""Timings beside compiled peers. `python -m experiments.benchmarks` runs them."""
