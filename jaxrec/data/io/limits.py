"""The stated limits on input, each set well above what real exports hold."""

ID_BYTES = 2_000
FIELD_BYTES = 1_000_000
ROW_BYTES = 8_000_000
COLUMNS = 10_000
ALWAYS_UNPACKED_BYTES = 256_000_000
EXPANSION = 100


def unpacked_bytes(packed: int) -> int:
    """The most that a compressed file of `packed` bytes may hold."""
    return max(ALWAYS_UNPACKED_BYTES, EXPANSION * packed)
