"""The fitted model: predictions, lists, fold-in and the saved file."""
