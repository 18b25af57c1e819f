"""usage: jaxrec inspect (--dataset=NAME | --ratings=FILE) [--json]

Counts rows, users, items and links, and says what loading left out.
"""

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_data, load_data
from jaxrec.cli.output import print_facts


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print JSON.", args)
    define_data(args)


def run(args: flags.FlagValues) -> None:
    summary = jaxrec.inspect(data := load_data(args, say_notes=False))
    if args.json:
        print_facts(summary, as_json=True)
    else:
        summary["notes"] = [note for note in data.notes if note not in data.warnings]  # loading has shown those
        print(summary)
