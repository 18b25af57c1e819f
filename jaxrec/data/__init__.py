"""Files and frames to `Dataset`: ids, splits and named data sets. Host side only, with no JAX."""
