"""The named data sets: the demo, and the public ones with their downloads."""
