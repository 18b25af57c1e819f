"""Where results and messages go."""

import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from jaxrec.errors import UserError
from jaxrec.host.terminal import harmless
lazy from jaxrec.data.io.writing import writer_for
lazy from jaxrec.host import folders

_INPUT_FLAGS = ("ratings", "trust", "items", "test", "pairs", "users", "exclude", "candidates", "load", "plugin")


def say(message: str) -> None:
    """Progress, a note or an error, on standard error."""
    print(harmless(message), file=sys.stderr)


def print_facts(facts: Mapping[str, Any], as_json: bool = False) -> None:
    """Names and values on standard output: aligned, or as one JSON object."""
    if as_json:
        finite = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in facts.items()}
        print(json.dumps(finite, indent=2))
        return
    width = max(map(len, facts), default=0)
    for key, value in facts.items():
        print(harmless(f"{key:{width}}  {value:.6g}" if isinstance(value, float) else f"{key:{width}}  {value}"))


def check_output(args: flags.FlagValues, path: str | Path) -> None:
    """Refuses, before any work, a file that cannot be written or that is one of the command's inputs."""
    path = Path(path)
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder. Name a file.")
    if path.is_file():
        for name in (name for name in _INPUT_FLAGS if name in args):
            given = args.plugin if name == "plugin" else [getattr(args, name)]
            sources = [Path(os.path.expanduser(source)) for source in given if isinstance(source, str)]  # noqa: PTH111
            if any(source.exists() and source.samefile(path) for source in sources):
                raise UserError(f"Writing {path} would overwrite --{name}. Choose another --out.")
    if path.exists() and not os.access(path, os.W_OK):
        raise UserError(f"Cannot write {path}: it is read-only.")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def check_folder(args: flags.FlagValues, kind: str, names: Iterable[str]) -> None:
    """`check_output` for files in the folder `--out`, and for those of an earlier run that would be removed."""
    for name in (names := list(names)):
        check_output(args, Path(args.out, name))
    for path in folders.check(args.out, kind, names):
        check_output(args, path)


def define_table_output(args: flags.FlagValues) -> None:
    text = "A .csv, .tsv, .parquet, .json or .jsonl file. Without it, CSV goes to standard output."
    flags.DEFINE_string("out", None, text, flag_values=args)


def check_table_output(args: flags.FlagValues) -> None:
    if args.out is not None:
        check_output(args, args.out)
        writer_for(args.out)
