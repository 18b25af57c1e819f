"""The one training loop, validation and checkpoints."""
