"""usage: jaxrec similar --load=FILE (--user=ID | --item=ID) [--top=10] [--out=FILE]

Lists a user's semantic friends, or the items most like an item.
"""

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import require
from jaxrec.cli.model_flags import define_plugin, run_plugins
from jaxrec.cli.output import check_output


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("load", None, "A saved model.", flag_values=args)
    flags.DEFINE_string("user", None, "List this user's friends.", flag_values=args)
    flags.DEFINE_string("item", None, "List the items most like this one.", flag_values=args)
    flags.DEFINE_integer("top", 10, "The longest list.", lower_bound=1, flag_values=args)
    flags.DEFINE_string("out", None, "A file for the table, in place of standard output.", flag_values=args)
    define_plugin(args)


def run(args: flags.FlagValues) -> None:
    require(args, "load")
    if (args.user is None) == (args.item is None):
        raise jaxrec.UserError("Give either --user or --item.")
    if args.out is not None:
        check_output(args, args.out)
    from jaxrec.data.writing import write_table

    run_plugins(args)
    model = jaxrec.restore(args.load)
    table = model.friends(args.user, args.top) if args.item is None else model.similar_items(args.item, args.top)
    write_table(table, args.out)
