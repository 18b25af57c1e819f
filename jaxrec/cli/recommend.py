"""usage: jaxrec recommend --load=FILE [--users=FILE] [--top=10] [--out=FILE]

Writes user, rank, item, score and basis for the unseen items that each user would most choose and like. A model of
ratings or clicks adds its prediction.
"""

from pathlib import Path

from absl import flags

from jaxrec.cli.data_flags import define_reading, reading_options, require
from jaxrec.cli.model_flags import define_order, define_repeats, define_saved_model, pairs_of, restore_model
from jaxrec.cli.output import check_table_output, define_table_output
lazy from jaxrec.data.io.writing import write_table

_ID_FILES = ("users", "exclude", "candidates")


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("users", None, "A file of user ids. Without it, every user the model knows.", flag_values=args)
    flags.DEFINE_integer("top", 10, "The longest list.", flag_values=args)
    define_table_output(args)
    flags.DEFINE_string("exclude", None, "Items never to list; with a user column, by user.", flag_values=args)
    flags.DEFINE_string("candidates", None, "The only items to list; with a user column, by user.", flag_values=args)
    flags.DEFINE_multi_string("context", [], "The situation to recommend for, as weather=rainy,day=monday.", args)
    define_repeats(args)
    define_order(args)
    define_saved_model(args, fold_in=True)
    define_reading(args)


def run(args: flags.FlagValues) -> None:
    require(args, "load")
    check_table_output(args)
    choices = {"top": args.top, "context": pairs_of(args, "context"), "repeats": args.repeats, "order": args.order}
    choices |= {name: Path(path) for name in _ID_FILES if (path := args[name].value)}
    write_table(restore_model(args).recommend_pages(**choices, **reading_options(args)), args.out)
