"""Protocols, metrics on test rows, significance, tuning and comparison."""
