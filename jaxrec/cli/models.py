"""usage: jaxrec models [--model=NAME]

Lists the models with their tasks and the data they use, or one model's settings.
"""

import dataclasses

from absl import flags

import jaxrec
from jaxrec.cli.model_flags import define_plugin, run_plugins
from jaxrec.cli.output import print_facts
lazy from jaxrec.models import registry


def define(args: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "Show this model's settings, which --set changes.", flag_values=args)
    define_plugin(args)


def run(args: flags.FlagValues) -> None:
    run_plugins(args)
    if args.model is None:
        _print_catalogue()
    else:
        _print_settings(args.model)


def _print_catalogue() -> None:
    table = jaxrec.list_models()[["model", "tasks", "uses", "summary"]]
    rows = [table.columns.tolist(), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _print_settings(name: str) -> None:
    model = registry.get(name)
    print(f"{model.name}: {model.summary}\n")
    defaults = dataclasses.asdict(model.config)
    facts = {key: "chosen on validation rows" if value is None else value for key, value in defaults.items()}
    for flag, layers in (("task", model.task_defaults), ("preset", model.presets)):
        for label, changes in layers.items():
            facts[f"--{flag}={label}"] = " ".join(f"{key}={value}" for key, value in changes.items())
    print_facts(facts)
