"""usage: jaxrec compare [--dataset=NAME | --ratings=FILE] [--models=a,b] [--seeds=3] [--out=FOLDER]

Fits several models on the same split and says which is best, and whether its lead is more than chance. With no data
named, it uses a synthetic demo set.
"""

import shlex
from pathlib import Path

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_data, load_data, reading_options
from jaxrec.cli.model_flags import define_order, define_plugin, define_validation, run_plugins
from jaxrec.cli.output import check_output, say
lazy from jaxrec.reports.report_files import REPORTS

_PASSED_ON: tuple[str, ...] = ("models", "out", "task", "seeds", "folds", "by", "split_seed", "trials")
_PASSED_ON += ("metric", "relevant", "negatives", "order", "validation", "repeats", "devices")


def define(args: flags.FlagValues) -> None:
    text = "Names, or `all`. A name may carry changes, as nn-mf-tr:paper, als:rank=8 or conf-smf:no-trust."
    flags.DEFINE_string("models", None, f"{text} The default is a short list.", flag_values=args)
    flags.DEFINE_string("out", None, "A folder for reports. Repeat a killed command to resume.", flag_values=args)
    flags.DEFINE_string("task", None, "rating, click or ranking. The default follows the data.", flag_values=args)
    flags.DEFINE_integer("seeds", 3, "Fits of each model on each split.", flag_values=args)
    flags.DEFINE_string("test", None, "A table of test rows, or the share to hold out (0.2).", flag_values=args)
    flags.DEFINE_integer("folds", None, "Cross-validate over this many folds.", flag_values=args)
    flags.DEFINE_enum("by", "random", ["random", "time", "last"], "Hold out the newest rows, or each user's.", args)
    flags.DEFINE_integer("split_seed", 0, "Picks the test rows.", flag_values=args)
    flags.DEFINE_integer("trials", 0, "Tune each model with this many trials before each fit.", flag_values=args)
    flags.DEFINE_string("metric", None, "What decides the best, if not rmse or ndcg@10.", flag_values=args)
    flags.DEFINE_list("cutoffs", None, "List lengths to measure, as 5,10,20. Ranking uses 10.", flag_values=args)
    flags.DEFINE_float("relevant", None, "The lowest rating that counts as a hit in a list.", flag_values=args)
    flags.DEFINE_integer("negatives", None, "Rank among this many sampled items, not all.", flag_values=args)
    flags.DEFINE_string("devices", None, "How many devices share the work, or `all`.", flag_values=args)
    define_order(args)
    define_validation(args)
    define_plugin(args)
    define_data(args)


def run(args: flags.FlagValues) -> None:
    for name in REPORTS if args.out is not None else ():
        check_output(args, Path(args.out, name))
    options = {name: getattr(args, name) for name in _PASSED_ON} | reading_options(args)
    cutoffs = args.cutoffs and [int(length) if length.isdecimal() else length for length in args.cutoffs]
    given = [word for name in args if args[name].present for word in args[name].serialize().splitlines()]
    data = load_data(args, default="demo")
    run_plugins(args)
    command = shlex.join(["jaxrec", "compare", *given])
    print(jaxrec.compare(data, test=_test(args.test), cutoffs=cutoffs, rerun=command, **options))
    if args.out is not None:
        say(f"Wrote {Path(args.out, 'report.html')}, with tables beside it.")


def _test(value: str | None) -> float | str | None:
    try:
        return value if value is None or Path(value).exists() else float(value)
    except ValueError:
        return value
