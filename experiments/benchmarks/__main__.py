"""Runs the benchmarks and prints a table for each race.

python -m experiments.benchmarks --peers=PEERS/bin/python [--only=solvers,commands] [--datasets=ml-1m]
"""

import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from absl import app, flags

from experiments.benchmarks import race, shapes

_PEERS = flags.DEFINE_string(
    "peers", None, "The Python of an environment with the peers. Without it, jaxrec runs alone."
)
_ONLY = flags.DEFINE_list("only", [], "Benchmark modules to run; by default, all.")
_MATCH = flags.DEFINE_string("match", "", "Run only the races whose title contains this.")
_DATASETS = flags.DEFINE_list("datasets", [], "Data sets to use in place of each race's own.")
_SPLITS = flags.DEFINE_string("splits", "results/splits", "Where NAME/train.csv and NAME/test.csv are, or are made.")
_OUT = flags.DEFINE_string("out", None, "A CSV file for all the rows.")
_NO_RACES = ("__main__", "accuracy", "processes", "race", "scale", "shapes")


def main(argv: Sequence[str]) -> None:
    everything = [
        found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]) if found.name not in _NO_RACES
    ]
    tables = []
    for name in _ONLY.value or everything:
        races = importlib.import_module(f"experiments.benchmarks.{name}").RACES
        for each in (each for each in races if _MATCH.value in each.title):
            for dataset in _DATASETS.value or each.datasets:
                tables.append(race.run(each, shapes.split_folder(dataset, Path(_SPLITS.value)), _PEERS.value))
                print(tables[-1].to_string(index=False, float_format="{:.4g}".format), end="\n\n", flush=True)
    if _OUT.value:
        pd.concat(tables).to_csv(_OUT.value, index=False)


if __name__ == "__main__":
    app.run(main)
