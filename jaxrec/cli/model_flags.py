"""The flags that choose, set up or restore a model."""

import re
import runpy
from pathlib import Path
from typing import Any

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import reading_options, require
from jaxrec.errors import UserError
lazy from jaxrec.serving.fitted import Fitted

_OWN_FLAGS = ("model", "seed", "task", "preset", "devices", "checkpoint", "validation", "repeats")


def define_plugin(args: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("plugin", [], "A Python file to run first, which registers your own model.", args)


def run_plugins(args: flags.FlagValues) -> None:
    """Runs the files named by `--plugin`. A mistake in one keeps its traceback, which its author needs."""
    for path in args.plugin:
        if not Path(path).is_file() or not path.endswith(".py"):
            raise UserError(f"--plugin needs a .py file, and {path} is not one.")
        runpy.run_path(path, run_name=Path(path).stem)


def define_settings(args: flags.FlagValues) -> None:
    """`--task`, `--preset` and `--set`."""
    flags.DEFINE_string("task", None, "rating, click or ranking. The default follows the data.", flag_values=args)
    flags.DEFINE_string("preset", None, "`paper` for the method as published.", flag_values=args)
    flags.DEFINE_multi_string("set", [], "A setting, as rank=30. Repeat it for more.", flag_values=args)


def define_validation(args: flags.FlagValues) -> None:
    """`--validation` and `--repeats`."""
    text = "The rows that choose settings: random, time, last or a table. For lists, the default follows the times."
    flags.DEFINE_string("validation", None, text, flag_values=args)
    flags.DEFINE_boolean("repeats", False, "Lists may hold items that the user already has.", args)


def define_repeats(args: flags.FlagValues) -> None:
    flags.DEFINE_boolean("repeats", None, "Allow items that the user already has. By default, as in training.", args)


def define_order(args: flags.FlagValues) -> None:
    text = "What orders lists: what a user would choose and like, or the predicted rating alone."
    flags.DEFINE_enum("order", "choice", ["choice", "rating"], text, args)


def pairs_of(args: flags.FlagValues, name: str) -> dict[str, str]:
    """The values of a repeatable flag that takes key=value, or several of those with commas between."""
    pairs = [part.partition("=") for value in getattr(args, name) for part in re.split(r",(?=[^,=]+=)", value)]
    for key, equals, _ in pairs:
        if not equals or not key.strip():
            raise UserError(f"--{name} takes key=value, not {key + equals!r}.")
    return {key.strip(): value for key, _, value in pairs}


def settings_of(args: flags.FlagValues) -> dict[str, Any]:
    """`--set` as keywords for `fit`, which converts and checks the values."""
    settings = pairs_of(args, "set")
    for key in settings.keys() & {*_OWN_FLAGS, "data", "progress"}:
        raise UserError(f"{key} is not a setting of a model." + f" Use --{key}." * (key in _OWN_FLAGS))
    return settings


def define_saved_model(args: flags.FlagValues, *, fold_in: bool) -> None:
    """`--load`, `--plugin` and, with `fold_in`, the tables of users to add."""
    flags.DEFINE_string("load", None, "The model file that `train` wrote.", flag_values=args)
    if fold_in:
        flags.DEFINE_string("ratings", None, "Ratings of users to fold in, without retraining.", flag_values=args)
        flags.DEFINE_string("trust", None, "Trust links of users to fold in.", flag_values=args)
    define_plugin(args)


def restore_model(args: flags.FlagValues) -> Fitted:
    require(args, "load")
    run_plugins(args)
    model = jaxrec.restore(args.load)
    if "ratings" in args and (args.ratings or args.trust):
        return model.with_users(args.ratings, args.trust, **reading_options(args))
    return model
