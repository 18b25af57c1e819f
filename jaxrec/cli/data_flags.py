"""The flags that name data and say how to read it."""

from typing import Any

from absl import flags

import jaxrec
from jaxrec.cli.output import say
from jaxrec.errors import UserError
lazy from jaxrec.data.dataset import Dataset

_SOURCES = {
    "ratings": "A table of user, item and optionally rating, timestamp, review, weight, event.",
    "trust": "A table of truster, trustee and optionally weight.",
    "items": "A table of item and its attributes.",
    "context": "Columns of --ratings to use as context, as a,b.",
    "numeric": "Context and attribute columns that hold quantities, as a,b.",
}
_READING = {
    "events": "How much each kind of event counts, as view=1,cart=3,purchase=10,return=-5.",
    "columns": "Unusual column names, as user=buyer,item=sku; or all in order, as user,item,_,rating.",
    "trust_columns": "The same for --trust.",
    "item_columns": "The same for --items.",
    "encoding": "Of text files, if not UTF-8.",
    "separator": "comma, semicolon, tab, space, pipe or any text, if it is not detected.",
    "decimal": "The decimal mark, '.' or ',', where numbers are ambiguous.",
    "date_order": "dmy, mdy or ymd, where dates are ambiguous.",
    "time_unit": "What numbers in the time column are: s, ms, us, ns, days, yyyymmdd or count.",
    "sheet": "The sheet of an Excel workbook.",
}


def require(args: flags.FlagValues, *names: str) -> None:
    for name in names:
        if args[name].value is None:
            raise UserError(f"--{name} is required: {args[name].help[0].lower()}{args[name].help[1:]}")


def define_reading(args: flags.FlagValues) -> None:
    """`--columns`, `--encoding` and the other flags for files that need help."""
    for name, text in _READING.items():
        if not name.endswith("_columns") or {"trust_columns": "trust", "item_columns": "items"}[name] in args:
            flags.DEFINE_string(name, None, text, flag_values=args)
    flags.DEFINE_boolean("header", None, "Files have a header (or --noheader), if that is not detected.", args)
    flags.DEFINE_boolean("quotes", True, 'Read " as an ordinary character.', args)
    flags.DEFINE_boolean("keep_outliers", False, "Accept ratings that lie far from all the others.", args)


def reading_options(args: flags.FlagValues) -> dict[str, Any]:
    """The reading flags that were given, as keywords for `load`, `evaluate` and the like."""
    names = (*_READING, "header", "quotes", "keep_outliers")
    return {name: args[name].value for name in names if name in args and args[name].present}


def define_data(args: flags.FlagValues) -> None:
    """DATA: a named set or files, filters, and the reading flags. Define these last, so that help lists them last."""
    flags.DEFINE_string("dataset", None, "A named set, such as demo, filmtrust or ml-100k.", flag_values=args)
    for name, text in _SOURCES.items():
        flags.DEFINE_string(name, None, text, flag_values=args)
    flags.DEFINE_float("threshold", None, "Keep rows rated this or higher, as unrated feedback.", flag_values=args)
    flags.DEFINE_integer("k_core", None, "Then keep users and items with this many rows or more.", flag_values=args)
    define_reading(args)


def scan_data(args: flags.FlagValues) -> Any:
    """As `load_data`, but files that no filter needs to see whole are left for `fit` to read."""
    if args.ratings is None or any(args[name].value is not None for name in ("dataset", "threshold", "k_core")):
        return load_data(args)
    return jaxrec.scan(**_sources(args), **reading_options(args))


def _sources(args: flags.FlagValues) -> dict[str, Any]:
    return {name: args[name].value for name in _SOURCES if args[name].value is not None}


def load_data(args: flags.FlagValues, default: str | None = None, *, say_notes: bool = True) -> Dataset:
    """The filtered data that DATA names, or the set `default` if it names none."""
    given = list(_sources(args))
    if args.dataset is not None and given:
        raise UserError(f"--dataset and --{given[0]} cannot be used together: a named set brings its own tables.")
    if args.dataset is None and args.ratings is None and (given or default is None):
        raise UserError("Name the data with --ratings=FILE or --dataset=NAME. --dataset=demo needs no download.")
    if args.ratings is None:
        data = jaxrec.datasets.load(str(args.dataset or default))
    else:
        data = jaxrec.load(**_sources(args), **reading_options(args))
    if args.threshold is not None:
        data = jaxrec.threshold(data, args.threshold)
    if args.k_core is not None:
        data = jaxrec.k_core(data, args.k_core)
    for note in data.notes if say_notes else ():
        if note not in data.warnings:  # loading has shown those
            say(note)
    return data
