"""A file's contents, decompressed within the size limit."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxrec.data.io import limits
from jaxrec.data.io.table import listed
from jaxrec.errors import UserError

_BLOCK = 1 << 22


@contextlib.contextmanager
def _only_member(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise UserError(f"{path} holds {len(names)} files, not one: {listed(names)}. Unpack it and name one.")
        with archive.open(names[0]) as stream:
            yield stream


OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


def limit_size(path: Path, size: int, packed: int) -> None:
    if size > (most := limits.unpacked_bytes(packed)):
        raise UserError(
            f"{path} expands past the limit of {most / 1e6:,.0f} MB for a file of its size. "
            "If it really holds that much, save it as plain CSV."
        )


def _blocks(path: Path) -> Iterator[bytes]:
    opener, size = OPENERS.get(path.suffix.lower()), 0
    try:
        with opener(path) if opener else path.open("rb") as stream:
            while block := stream.read(_BLOCK):
                size += len(block)
                if opener:
                    limit_size(path, size, path.stat().st_size)
                yield block
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or not a {path.suffix} file"
        raise UserError(f"Cannot read {path}: {reason}.") from error
    yield b""


def read_text(path: Path, encoding: str, limit_lines: bool = True) -> bytearray:
    """The file's text as UTF-8 with no byte-order mark, and with every line ended by one line feed."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    text = bytearray()
    advice = "If it is text, name its encoding, as in --encoding=cp1252 or --encoding=utf-16"
    for block in _blocks(path):
        start = len(text)
        try:
            text += decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            before = block[: getattr(error, "start", 0)]
            line = text.count(b"\n") + before.count(b"\n") + 1
            raise UserError(f"{path}, line {line}: this is not {encoding} text. {advice}.") from None
        if (zero := text.find(b"\0", start)) >= 0:
            line = text.count(b"\n", 0, zero) + 1
            raise UserError(f"{path}, line {line}: a zero byte is not {encoding} text. {advice}.")
        if limit_lines and len(text) - text.rfind(b"\n") > limits.ROW_BYTES:
            line = text.count(b"\n") + 1
            raise UserError(f"{path}, line {line}: this is longer than the limit of {limits.ROW_BYTES:,} bytes a row.")
    if text.startswith(codecs.BOM_UTF8):
        del text[:3]
    if not text.endswith(b"\n"):
        text += b"\n"
    return text
