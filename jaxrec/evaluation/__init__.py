"""Protocols, statistics, tuning, comparison and reports."""
