"""What surrounds compiled code: its cache, the digest of its source, and the container of saved arrays."""
