"""usage: jaxrec train (--dataset=NAME | --ratings=FILE) [--model=NAME] [--set=key=value ...] --out=FILE

Fits a model on every row, saves it as one file, and prints its settings.
"""

import atexit
import os

from absl import flags
lazy import jax

import jaxrec
from jaxrec.cli import signals
from jaxrec.cli.data_flags import define_data, load_data, require, scan_data
from jaxrec.cli.model_flags import define_plugin, define_settings, define_validation, run_plugins, settings_of
from jaxrec.cli.output import check_output, print_facts, say


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("model", "auto", "A name from `jaxrec models`.", flag_values=args)
    flags.DEFINE_string("out", None, "The file to save the model in.", flag_values=args)
    define_settings(args)
    define_validation(args)
    flags.DEFINE_integer("seed", 0, "The same seed gives the same model on CPU.", flag_values=args)
    flags.DEFINE_string("checkpoint", None, "A folder for progress; repeat a killed command to resume.", args)
    flags.DEFINE_string("devices", None, "How many devices share the work, or `all`.", flag_values=args)
    flags.DEFINE_bool("distributed", False, "Join the other tasks of a Slurm or Cloud TPU job, on all devices.", args)
    define_plugin(args)
    define_data(args)


def run(args: flags.FlagValues) -> None:
    require(args, "out")
    check_output(args, args.out)
    if args.checkpoint is not None:
        check_output(args, f"{args.checkpoint}/checkpoint")
    if not args.distributed:
        _train(args, leads=True)
        return
    leads = _join_cluster(args)
    try:
        with signals.raising_on_sigterm():  # again, since joining hands the signal to JAX, which only notes it
            _train(args, leads)
    except signals.Terminated:
        atexit.register(os._exit, signals.STATUS)  # ahead of JAX's own exit, which waits for every other process
        raise


def _train(args: flags.FlagValues, leads: bool) -> None:
    settings, data = settings_of(args), scan_data(args) if args.distributed else load_data(args)
    run_plugins(args)
    names = ("seed", "task", "preset", "validation", "repeats", "devices", "checkpoint")
    choices = {name: getattr(args, name) for name in names}
    model = jaxrec.fit(args.model, data, **choices, **settings)
    if leads:
        model.save(args.out)
        print_facts(model.describe())
        say(f"Saved {args.out}.")


def _join_cluster(args: flags.FlagValues) -> bool:
    """Returns whether this is the first process, which alone saves."""
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise jaxrec.UserError(f"--distributed found no cluster that JAX knows: {error}") from error
    args["devices"].value = "all"
    return jax.process_index() == 0
