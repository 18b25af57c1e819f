"""usage: jaxrec similar --load=FILE (--user=ID | --item=ID) [--top=10] [--out=FILE]

Lists a user's semantic friends, or the items most like an item.
"""

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import require
from jaxrec.cli.model_flags import define_saved_model, restore_model
from jaxrec.cli.output import check_table_output, define_table_output
lazy from jaxrec.data.io.writing import write_table


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("user", None, "List this user's friends.", flag_values=args)
    flags.DEFINE_string("item", None, "List the items most like this one.", flag_values=args)
    flags.DEFINE_integer("top", 10, "The longest list.", lower_bound=1, flag_values=args)
    define_table_output(args)
    define_saved_model(args, fold_in=False)


def run(args: flags.FlagValues) -> None:
    require(args, "load")
    if (args.user is None) == (args.item is None):
        raise jaxrec.UserError("Give either --user or --item.")
    check_table_output(args)
    model = restore_model(args)
    table = model.friends(args.user, args.top) if args.item is None else model.similar_items(args.item, args.top)
    write_table(table, args.out)
