"""usage: jaxrec recommend --load=FILE [--users=FILE] [--top=10] [--out=FILE]

Writes user, rank, item, score and basis for each user's best unseen items.
"""

from pathlib import Path

from absl import flags

from jaxrec.cli.data_flags import define_reading, reading_options, require
from jaxrec.cli.model_flags import define_saved_model, pairs_of, restore_model
from jaxrec.cli.output import check_table_output, define_table_output

_ID_FILES = {"users": "user", "exclude": "item", "candidates": "item"}


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("users", None, "A file of user ids. Without it, every user the model knows.", flag_values=args)
    flags.DEFINE_integer("top", 10, "The longest list.", flag_values=args)
    define_table_output(args)
    flags.DEFINE_string("exclude", None, "A file of items never to list.", flag_values=args)
    flags.DEFINE_string("candidates", None, "A file of the only items to list.", flag_values=args)
    flags.DEFINE_multi_string("context", [], "The situation to recommend for, as weather=rainy,day=monday.", args)
    flags.DEFINE_boolean("repeats", False, "Allow items that the user already has.", args)
    define_saved_model(args, fold_in=True)
    define_reading(args)


def run(args: flags.FlagValues) -> None:
    require(args, "load")
    check_table_output(args)
    from jaxrec.data.ids import read_ids
    from jaxrec.data.writing import write_table

    context, options = pairs_of(args, "context"), reading_options(args)
    files = {name: Path(path) for name in _ID_FILES if (path := args[name].value)}
    ids = {name: read_ids(path, _ID_FILES[name], **options) for name, path in files.items()}
    write_table(
        restore_model(args).recommend_pages(top=args.top, context=context, repeats=args.repeats, **ids), args.out
    )
