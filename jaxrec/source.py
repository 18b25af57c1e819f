"""A digest of a package's source files. `jaxrec` imports this first, to note how its own files stood then."""

import os
import warnings
lazy import hashlib

PACKAGE = os.path.dirname(__file__)  # noqa: PTH120


def _stamps(path: str) -> dict[str, tuple[int, int]]:
    """The time and size of each Python file in a folder, or of one file."""
    files = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names if name.endswith(".py")]
    found = {file: os.stat(file) for file in sorted(files) or [path] if os.path.isfile(file)}  # noqa: PTH113, PTH116
    return {file: (stat.st_mtime_ns, stat.st_size) for file, stat in found.items()}


_AT_IMPORT = _stamps(PACKAGE)
_digests: dict[str, bytes] = {}


def digest(path: str = PACKAGE) -> bytes:
    """The same wherever the same files are installed."""
    if path == PACKAGE and _stamps(path) != _AT_IMPORT:
        # Some modules may be running old code and some new, and no name fits that mix.
        warnings.warn("jaxrec's files changed after it was imported. Restart Python to resume any work.", stacklevel=1)
        return os.urandom(16)
    if path not in _digests:
        result = hashlib.blake2b(digest_size=16)
        for file in _stamps(path):
            with open(file, "rb") as stream:  # noqa: PTH123
                result.update(os.fsencode(file.removeprefix(path)) + hashlib.file_digest(stream, "blake2b").digest())
        _digests[path] = result.digest()
    return _digests[path]
