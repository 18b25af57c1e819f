"""usage: jaxrec split (--dataset=NAME | --ratings=FILE) --out=FOLDER [--test=0.2 | --folds=K] [--by=random]

Writes train and test tables, with trust and items beside them if there are any. Folds go in fold1, fold2...
The training rows that --threshold rules out go in a table called seen, beside train.
The files of an earlier split are replaced, and no others.
"""

import functools
from pathlib import Path
from typing import Any

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_data, load_data, require
from jaxrec.cli.output import check_folder, say
from jaxrec.errors import UserError
lazy from jaxrec.data.io.writing import write_table
lazy from jaxrec.data.validation import usual_way
lazy from jaxrec.host import folders


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The folder to write to.", flag_values=args)
    flags.DEFINE_float("test", 0.2, "The share of rows to hold out.", flag_values=args)
    flags.DEFINE_enum("by", "random", ["random", "time", "last"], "The newest rows, or each user's newest.", args)
    flags.DEFINE_integer("folds", None, "Write this many random folds.", flag_values=args)
    flags.DEFINE_integer("seed", 0, "Picks the rows.", flag_values=args)
    flags.DEFINE_enum("format", "csv", ["csv", "tsv", "parquet", "jsonl"], "Of the files.", args)
    define_data(args)


def run(args: flags.FlagValues) -> None:
    require(args, "out")
    if args.folds is not None and (args["test"].present or args.by != "random"):
        raise UserError("--folds makes equal random parts, so it cannot be used with --test or --by.")
    if args.by == "last" and args["test"].present:
        raise UserError("--by=last holds out one row of each user, so it cannot be used with --test.")
    first = "" if args.folds is None else "fold1/"
    check_folder(args, "split", [f"{first}train.{args.format}", f"{first}test.{args.format}"])
    data = load_data(args)
    if args.folds is None:
        splits = {"": jaxrec.split(data, args.test, args.seed, args.by)}
    else:
        splits = {f"fold{n}/": pair for n, pair in enumerate(jaxrec.folds(data, args.folds, args.seed), 1)}
    tables: dict[str, Any] = {"trust": data.trust_frame} if data.trust is not None else {}
    tables |= {"items": data.item_frame} if data.items is not None else {}
    for folder, (train, test) in splits.items():
        tables |= {f"{folder}train": train.to_frame, f"{folder}test": test.to_frame}
        if train.ruled_out is not None:
            tables[f"{folder}seen"] = train.ruled_out_frame
    tables = {f"{name}.{args.format}": make_frame for name, make_frame in tables.items()}
    check_folder(args, "split", tables)  # only the data tells whether there are others
    rows = {}

    def write(name: str, path: Path) -> None:
        write_table(frame := tables[name](), path)
        rows[name] = len(frame)

    folders.save(args.out, "split", {name: functools.partial(write, name) for name in tables})
    for name, count in rows.items():
        say(f"Wrote {count:,} rows to {Path(args.out, name)}.")
    if usual_way(data) != args.by:
        say(f"Files do not record how they were split. To validate lists in the same way, pass --validation={args.by}.")
