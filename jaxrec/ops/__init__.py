"""Pure JAX pieces that know no model."""
