"""Process groups, and arrays sharded over their devices. No model imports this."""
