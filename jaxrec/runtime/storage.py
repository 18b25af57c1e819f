"""The file format of saved models and checkpoints: an uncompressed `.npz`, then its SHA-256.

The archive holds numeric arrays and one JSON header. Nothing in it is unpickled, imported or run.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxrec.errors import UserError
from jaxrec.host import memory
from jaxrec.host.files import PathLike, atomic_write
from jaxrec.version import VERSION

FORMAT = 3
_DIGEST_BYTES = 32
_HEADER = "header"
Tree = dict[str, Any]


class _Hashed:
    """Hashes what it passes on, so that an archive is never whole in memory."""

    def __init__(self, stream: BinaryIO) -> None:
        self.digest, self.flush, self._stream = hashlib.sha256(), stream.flush, stream

    def write(self, chunk: bytes) -> int:
        self.digest.update(chunk)
        return self._stream.write(chunk)


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    flat: Tree = {}
    for name, value in tree.items():
        flat |= _flatten(value, f"{prefix}{name}/") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _outline(tree: Mapping[str, Any]) -> Tree:
    return {name: _outline(value) if isinstance(value, Mapping) else None for name, value in tree.items()}


def _fill(outline: Tree, flat: Mapping[str, np.ndarray], prefix: str = "") -> Tree:
    return {
        name: flat[prefix + name] if inner is None else _fill(inner, flat, f"{prefix}{name}/")
        for name, inner in outline.items()
    }


def write(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Writes JSON-ready `header` and a nested dict of `arrays`. The same contents give the same bytes."""
    about = {"kind": kind, "format": FORMAT, "version": VERSION, "outline": _outline(arrays)}
    text = json.dumps({**header, **about}).encode()
    with atomic_write(path) as stream:
        hashed: Any = _Hashed(stream)
        with zipfile.ZipFile(hashed, "w") as archive:
            for name, array in {_HEADER: np.frombuffer(text, np.uint8), **_flatten(arrays)}.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        stream.write(hashed.digest.digest())


def read(path: PathLike, kind: str) -> tuple[Tree, Tree]:
    """The header and arrays. A file that is cut, altered, foreign or newer is refused by name."""
    try:
        with Path(path).open("rb") as stream:
            if stream.read(2) != b"PK":
                raise UserError(f"{path} is not a jaxrec {kind}.")
            size = stream.seek(0, io.SEEK_END)
            memory.require(2 * size, f"Opening {path}")
            stream.seek(0)
            contents, digest = stream.read(max(size - _DIGEST_BYTES, 0)), stream.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if hashlib.sha256(contents).digest() != digest:
        raise UserError(f"{path} is cut short or altered, or is not a jaxrec {kind}: its checksum does not match.")
    try:
        with np.load(io.BytesIO(contents), allow_pickle=False) as archive:
            members = archive.zip.infolist()
            if sum(member.file_size for member in members) > size:
                raise ValueError("it would unpack to more than its own size")
            header = json.loads(archive[_HEADER].tobytes())
            if header["format"] <= FORMAT and header["kind"] == kind:
                return header, _fill(header["outline"], archive)
    except (ValueError, KeyError, TypeError, AttributeError, MemoryError, RecursionError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a valid jaxrec {kind}: {error}") from error
    if header["format"] > FORMAT:
        raise UserError(f"{path} has format {header['format']}, and jaxrec {VERSION} reads up to {FORMAT}. Upgrade.")
    raise UserError(f"{path} is not a jaxrec {kind}.")
