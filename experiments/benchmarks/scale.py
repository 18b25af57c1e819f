"""Growth from 10 to 100 million ratings: a million users, 200,000 items and 10 million trust links, from Parquet.

python -m experiments.benchmarks.scale [--millions=10,100] [--folder=results/scale]

Each size runs `nn-mf-tr` in a fresh process, from files to a fitted model, and then times single sweeps of `als`
at rank 32. "Gathered GB/s" counts one read of a 33-float vector for each rating and side: the least a sweep can move.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from absl import app, flags

import jaxrec
from experiments.benchmarks import race, shapes

_MILLIONS = flags.DEFINE_list("millions", ["10", "100"], "The sizes to run, in millions of ratings.")
_FOLDER = flags.DEFINE_string("folder", "results/scale", "Where the generated files are kept.")
_USERS, _ITEMS, _LINKS, _TEST_ROWS = 1_000_000, 200_000, 10_000_000, 200_000


def _write(folder: Path, millions: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = shapes.power_law(_USERS, _ITEMS, int(millions * 1.005e6) + _TEST_ROWS)
    shapes.links(_USERS, _LINKS).to_parquet(folder / "trust.parquet")
    rows[:_TEST_ROWS].to_parquet(folder / "test.parquet")
    rows[_TEST_ROWS:].to_parquet(folder / "train.parquet")


def _measure(folder: Path) -> dict[str, Any]:
    started = time.perf_counter()
    data = jaxrec.load(folder / "train.parquet", trust=folder / "trust.parquet")
    loaded = time.perf_counter()
    model = jaxrec.fit("nn-mf-tr", data)
    figures = {"ratings": len(data), "load s": loaded - started, "total s": time.perf_counter() - started}
    figures |= {"peak GiB": race.peak_gib(), "rmse": jaxrec.evaluate(model, folder / "test.parquet")["rmse"]}
    del model
    sweep = jaxrec.fit("als", data, rank=32, epochs=3).curve.seconds.min()
    return figures | {"als sweep s": sweep, "gathered GB/s": 2 * len(data) * 33 * 4 / sweep / 1e9}


def afresh(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that peak memory is the work's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(work, *arguments).result()


def folders() -> Iterator[Path]:
    """The files of each size asked for, which are written if they are not there."""
    for millions in _MILLIONS.value:
        if not ((folder := Path(_FOLDER.value) / millions) / "train.parquet").exists():
            afresh(_write, folder, float(millions))
        yield folder


def main(argv: Sequence[str]) -> None:
    rows = [afresh(_measure, folder) for folder in folders()]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    app.run(main)
