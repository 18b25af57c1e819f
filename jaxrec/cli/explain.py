"""usage: jaxrec explain --load=FILE --user=ID --item=ID [--out=FILE]

Writes part, id and weight for the past items, attributes and trusted users behind one score of a draat model.
"""

from absl import flags

from jaxrec.cli.data_flags import require
from jaxrec.cli.model_flags import define_saved_model, restore_model
from jaxrec.cli.output import check_table_output, define_table_output
lazy from jaxrec.data.io.writing import write_table


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("user", None, "The user's id.", flag_values=args)
    flags.DEFINE_string("item", None, "The item's id.", flag_values=args)
    define_table_output(args)
    define_saved_model(args, fold_in=False)


def run(args: flags.FlagValues) -> None:
    require(args, "load", "user", "item")
    check_table_output(args)
    write_table(restore_model(args).explain(args.user, args.item), args.out)
