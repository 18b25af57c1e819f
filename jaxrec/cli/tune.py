"""usage: jaxrec tune (--dataset=NAME | --ratings=FILE) --model=NAME [--trials=20] [--out=FOLDER]

Searches a model's settings on validation rows carved from the data, and prints the best as flags for `train`.
--set holds a setting fixed.
"""

from pathlib import Path

from absl import flags

import jaxrec
from jaxrec.cli.data_flags import define_data, load_data, require
from jaxrec.cli.model_flags import define_plugin, define_settings, define_validation, run_plugins, settings_of
from jaxrec.cli.output import check_folder, say
from jaxrec.errors import UserError
lazy from jaxrec.data.io.writing import write_table
lazy from jaxrec.host import folders


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A name from `jaxrec models`.", flag_values=args)
    flags.DEFINE_integer("trials", 20, "How many configs to try, the default one first.", flag_values=args)
    flags.DEFINE_integer("folds", None, "Judge each on this many folds, not on a tenth of the rows.", flag_values=args)
    text = "A folder for trials.csv and best.flags. Repeat a killed command to resume."
    flags.DEFINE_string("out", None, text, flag_values=args)
    define_settings(args)
    define_validation(args)
    flags.DEFINE_integer("seed", 0, "The same seed gives the same search on CPU.", flag_values=args)
    flags.DEFINE_string("devices", None, "How many devices share the work, or `all`.", flag_values=args)
    define_plugin(args)
    define_data(args)


def run(args: flags.FlagValues) -> None:
    require(args, "model")
    if args.out is not None:
        check_folder(args, "tune", ["trials.csv", "best.flags"])
    settings, data = settings_of(args), load_data(args)
    for key in settings.keys() & {"trials", "folds", "out", "space"}:
        raise UserError(f"{key} is not a setting of a model.")
    run_plugins(args)
    names = ("trials", "folds", "seed", "task", "preset", "validation", "repeats", "devices")
    choices = {name: getattr(args, name) for name in names}
    tuning = jaxrec.tune(args.model, data, out=args.out and Path(args.out, "trials"), **choices, **settings)

    trials = tuning.trials
    for trial in trials[trials["error"] != ""].itertuples():
        say(f"Trial {trial.trial} failed: {trial.error}")
    say(f"Validation {tuning.metric}: {tuning.value:.4f}; the default had {trials[tuning.metric].iloc[0]:.4f}.")
    lines = [f"--model={args.model}", *[f"--task={args.task}"] * (args.task is not None), *["--repeats"] * args.repeats]
    lines += [f"--set={key}={str(value).replace(' ', '').strip('(,)') or '()'}" for key, value in tuning.best.items()]
    print(*lines, sep="\n")
    if args.out is not None:

        def write_flags(path: Path) -> None:
            path.write_bytes("".join(f"{line}\n" for line in lines).encode())

        folders.save(
            args.out, "tune", {"trials.csv": lambda path: write_table(trials, path), "best.flags": write_flags}
        )
        say(f"To train with these, pass --flagfile={Path(args.out, 'best.flags')} to `jaxrec train`.")
