"""usage: jaxrec split (--dataset=NAME | --ratings=FILE) --out=FOLDER [--test=0.2 | --folds=K] [--by=random]

Writes train and test tables, with trust and items beside them if there are any. Folds go in fold1, fold2...
"""

from pathlib import Path
from typing import Any

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_data, load_data, require
from jaxrec.cli.output import check_output, say
from jaxrec.errors import UserError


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
    from jaxrec.data.writing import write_table

    data = load_data(args)
    if args.folds is None:
        splits = {"": jaxrec.split(data, args.test, args.seed, args.by)}
    else:
        splits = {f"fold{n}/": pair for n, pair in enumerate(jaxrec.folds(data, args.folds, args.seed), 1)}
    tables: dict[str, Any] = {"trust": data.trust_frame} if data.trust is not None else {}
    tables |= {"items": data.item_frame} if data.items is not None else {}
    for folder, (train, test) in splits.items():
        tables |= {f"{folder}train": train.to_frame, f"{folder}test": test.to_frame}
    paths = [Path(args.out, f"{name}.{args.format}") for name in tables]
    for path in paths:
        check_output(args, path)
    for path, make_frame in zip(paths, tables.values(), strict=True):
        write_table(frame := make_frame(), path)
        say(f"Wrote {len(frame):,} rows to {path}.")
