"""Whole commands, start-up included. Cold is the first run on a machine; warm has the compile cache of that run."""

import functools
import json
import subprocess
import sys
import tempfile

from experiments.benchmarks.race import Job, Race, Split

_LINES = {
    "train": "train --model=nn-mf-tr --ratings={data}/train.csv --trust={data}/trust.csv --out={work}/model",
    "predict": "predict --load={work}/model --pairs={data}/test.csv --out={work}/predictions.csv",
    "recommend": "recommend --load={work}/model --out={work}/lists.csv",
    "evaluate": "evaluate --load={work}/model --test={data}/test.csv --json",
    "inspect": "inspect --ratings={data}/train.csv --trust={data}/trust.csv",
    "help": "--help",
}


def run_line(line: str, **names: object) -> str:
    """Runs `jaxrec LINE` with `names` filled in, and returns what it prints."""
    words = [word.format(**names) for word in line.split()]
    return subprocess.run([sys.executable, "-m", "jaxrec", *words], check=True, capture_output=True, text=True).stdout


def command(split: Split, name: str) -> Job:
    work = tempfile.TemporaryDirectory()

    def run(name: str) -> str:
        return run_line(_LINES[name], data=split.folder, work=work.name)

    if "--load" in _LINES[name]:
        run("train")
    return Job(lambda: run(name), lambda _: {"rmse": json.loads(run("evaluate"))["rmse"]} if name == "train" else {})


def svd_plus_plus(split: Split) -> Job:
    """The fit alone: reading the file and starting Python are not counted against it."""
    import surprise

    reader = surprise.Reader(rating_scale=(split.train.rating.min(), split.train.rating.max()))
    train = surprise.Dataset.load_from_df(split.train[["user", "item", "rating"]], reader).build_full_trainset()
    return Job(
        lambda: surprise.SVDpp(cache_ratings=True, random_state=0).fit(train),
        lambda model: split.rmse(
            [model.predict(*pair).est for pair in zip(split.test.user, split.test.item, strict=True)]
        ),
    )


_SETS = ("filmtrust", "epinions")
_COMMANDS = {f"jaxrec {name}": functools.partial(command, name=name) for name in _LINES}
RACES = (
    Race("train nn-mf-tr", _SETS, {"jaxrec train": _COMMANDS.pop("jaxrec train")}, {"Surprise SVD++": svd_plus_plus}),
    Race("other commands", _SETS, _COMMANDS, {}),
)
