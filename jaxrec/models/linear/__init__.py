"""Baselines with closed forms or least-squares sweeps."""
