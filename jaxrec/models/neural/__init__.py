"""Neural baselines, and the parts that the neural papers build on."""
