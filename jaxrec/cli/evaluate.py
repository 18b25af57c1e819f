"""usage: jaxrec evaluate --load=FILE --test=FILE [--json]

Prints the metrics of the model's task, then counts of what they cover.
"""

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_reading, reading_options, require
from jaxrec.cli.model_flags import define_order, define_repeats, define_saved_model, restore_model
from jaxrec.cli.output import print_facts
from jaxrec.errors import UserError


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("test", None, "A table of held-out rows.", flag_values=args)
    flags.DEFINE_boolean("json", False, "Print JSON.", args)
    flags.DEFINE_string("cutoffs", None, "List lengths to measure, as 5,10,20. Ranking uses 10.", flag_values=args)
    flags.DEFINE_float("relevant", None, "The lowest rating that counts as a hit in a list.", flag_values=args)
    define_order(args)
    define_repeats(args)
    define_saved_model(args, fold_in=False)
    define_reading(args)


def run(args: flags.FlagValues) -> None:
    require(args, "load", "test")
    try:
        cutoffs = args.cutoffs and [int(length) for length in args.cutoffs.split(",")]
    except ValueError:
        raise UserError(f"--cutoffs takes whole numbers, as 5,10,20, not {args.cutoffs!r}.") from None
    model = restore_model(args)
    choices = {name: getattr(args, name) for name in ("relevant", "order", "repeats")}
    metrics = jaxrec.evaluate(model, args.test, cutoffs=cutoffs, **choices, **reading_options(args))
    print_facts(metrics, args.json)
