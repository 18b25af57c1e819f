"""Writing a set of files into a folder that may also hold the user's own.

A hidden manifest for each kind of output lists the SHA-256 of each file written. Only a file that still matches it is
ever replaced or removed.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from jaxrec.errors import UserError
from jaxrec.host.files import PathLike, atomic_write

Manifest = dict[str, list[str]]  # a file has two digests while it is being replaced


def check(folder: PathLike, kind: str, names: Iterable[str]) -> list[Path]:
    """The files that `save` would replace or remove. Call it before the work: it refuses any that are the user's."""
    folder = Path(folder)
    if (nearest := next(path for path in (folder, *folder.absolute().parents) if path.exists())).is_file():
        raise UserError(f"Cannot write in {folder}: {nearest} is a file.")
    manifest = _read(folder, kind)
    there = [name for name in dict.fromkeys([*names, *manifest]) if (folder / name).exists()]
    if foreign := [str(folder / name) for name in there if _digest(folder / name) not in manifest.get(name, ())]:
        it, has = ("it", "it has") if len(foreign) == 1 else ("them", "they have")
        raise UserError(
            f"Will not replace {', '.join(foreign)}: jaxrec has no record of writing {it}, or {has} changed since. "
            f"Move or delete {it}, or choose another folder."
        )
    return [folder / name for name in there]


def save(folder: PathLike, kind: str, files: Mapping[str, Callable[[Path], None]]) -> None:
    """Writes each file by calling its function on a path, and removes the rest of the last output of this `kind`.

    Nothing is replaced until every new file is whole.
    """
    folder = Path(folder)
    try:
        check(folder, kind, files)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", folder) as staging:
            for name, write in files.items():
                Path(staging, name).parent.mkdir(parents=True, exist_ok=True)
                write(Path(staging, name))
            before, after = _read(folder, kind), {name: [_digest(Path(staging, name))] for name in files}
            # Whenever a kill comes, each file is on record as old or new.
            _write(folder, kind, {name: before.get(name, []) + after.get(name, []) for name in before | after})
            for name in before.keys() - after.keys():
                _remove(folder, name)
            for name in files:
                _move(Path(staging, name), folder / name)
            _write(folder, kind, after)
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror or error}.") from error


def _move(new: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        shutil.copymode(target, new)
    new.replace(target)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # not empty
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _digest(path: Path) -> str:
    if not path.is_file():
        return "not a file"
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read(folder: Path, kind: str) -> Manifest:
    try:
        listed = json.loads((folder / f".jaxrec-{kind}.json").read_bytes()).items()
        return {name: [*sums] for name, sums in listed if (folder / name).resolve().is_relative_to(folder.resolve())}
    except OSError, ValueError, AttributeError, TypeError:  # missing or damaged, so nothing is known to be jaxrec's
        return {}


def _write(folder: Path, kind: str, manifest: Manifest) -> None:
    with atomic_write(folder / f".jaxrec-{kind}.json") as stream:
        stream.write(json.dumps(manifest, indent=1).encode())
