"""usage: jaxrec predict --load=FILE --pairs=FILE [--out=FILE]

Writes user, item, prediction and basis for each pair, in the same order.
"""

from absl import flags

from jaxrec.cli.data_flags import define_reading, reading_options, require
from jaxrec.cli.model_flags import define_saved_model, restore_model
from jaxrec.cli.output import check_table_output, define_table_output
lazy from jaxrec.data.io.writing import write_table


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("pairs", None, "A table of user, item and any context columns.", flag_values=args)
    define_table_output(args)
    flags.DEFINE_float("interval", 0.9, "The coverage of lower and upper, for models that give them.", flag_values=args)
    define_saved_model(args, fold_in=True)
    define_reading(args)


def run(args: flags.FlagValues) -> None:
    require(args, "load", "pairs")
    check_table_output(args)
    write_table(restore_model(args).predict(args.pairs, interval=args.interval, **reading_options(args)), args.out)
