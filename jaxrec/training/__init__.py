"""The one training loop, the fitted model and its file."""
