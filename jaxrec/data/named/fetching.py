"""Finds a public data set's files on disk, downloading them on first use."""

import os
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

lazy import platformdirs
lazy import pooch

from jaxrec.data.io.formats.unpacking import OPENERS, limit_size
from jaxrec.data.named.published import Download
from jaxrec.errors import UserError
from jaxrec.host import logs
from jaxrec.host.files import atomic_write

_log = logs.logger(__name__)


def _find(folder: Path, name: str) -> Path | None:
    """The file, plain or compressed, in the folder or in one that unpacking an archive made there."""
    names = [name + suffix for suffix in ("", *OPENERS)]
    places = [folder, *sorted(folder.glob("*/"))]
    return next((place / name for place in places for name in names if (place / name).is_file()), None)


def fetch(name: str, download: Download) -> list[Path]:
    """The paths of a download's files: under `JAXREC_DATA` if that is set, and otherwise in the user's cache."""
    own = os.environ.get("JAXREC_DATA")
    folder = (Path(own).expanduser() if own else platformdirs.user_cache_path("jaxrec") / "data") / name
    archive = folder / PurePosixPath(download.url).name
    remedy = f"Get {download.url} and save it as {archive}, or put {' and '.join(download.files)} in {folder}."
    if not all(_find(folder, file) for file in download.files):
        if archive.is_file():
            _unpack(archive, download, folder, remedy)
        elif own:
            raise UserError(f"JAXREC_DATA is set, but {name} is not there. {remedy} Or unset it to download.")
        else:
            _download(download, archive, remedy)
    return [path for file in download.files if (path := _find(folder, file))]


def _download(download: Download, archive: Path, remedy: str) -> None:
    _log.info(f"Downloading {download.url}")
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        # Nothing reaches the cache until it has been checked, so a login page or a cut file is never kept.
        with tempfile.TemporaryDirectory(dir=archive.parent.parent) as scratch:
            fetched = Path(scratch) / archive.name
            # Not `pooch.retrieve`, which only a change to its process-wide logger keeps quiet.
            pooch.HTTPDownloader(progressbar=True, timeout=30)(download.url, str(fetched), None)
            if download.sha256 and pooch.file_hash(str(fetched)) != download.sha256:
                raise UserError(f"The download failed (its checksum is wrong). {remedy}")
            if archive.suffix == ".zip":
                _unpack(fetched, download, archive.parent, remedy)
            else:
                with OPENERS[archive.suffix](fetched) as stream:
                    while stream.read(1 << 20):
                        limit_size(archive, stream.tell(), fetched.stat().st_size)
                fetched.replace(archive)
    except UserError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            reason = f"HTTP {response.status_code}"
        raise UserError(f"The download failed ({reason}). {remedy}") from error


def _unpack(archive: Path, download: Download, folder: Path, remedy: str) -> None:
    """Takes out only the files needed, under their own names, whatever paths the archive gives them."""
    try:
        with zipfile.ZipFile(archive) as packed:
            members = {PurePosixPath(member.filename).name: member for member in packed.infolist()}
            needed = {file: members[file] for file in download.files}
            limit_size(archive, sum(member.file_size for member in needed.values()), archive.stat().st_size)
            for file, member in needed.items():
                with packed.open(member) as source, atomic_write(folder / file) as target:
                    shutil.copyfileobj(source, target)
    except (KeyError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive.name} is damaged or is not the published archive. {remedy}") from error
