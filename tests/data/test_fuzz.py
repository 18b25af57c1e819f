"""Seeded fuzzing: damage gives data or a `UserError`, and whatever a CSV writer wrote is read back exactly."""

import contextlib
import csv
import os
import random

import pytest

import jaxrec
from jaxrec.data.features import item_features, item_text
from jaxrec.data.io.ids import read_ids
from jaxrec.data.io.loading import read_links, read_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = int(os.environ.get("JAXREC_FUZZ_ROUNDS", "100"))
SEEDS = [
    b'user,item,rating,timestamp,review\na,b,4.5,2024-01-31 10:00,"x, ""y""\nz"\n007,c,3,2024-02-01T10:00Z,ok\n',
    b"Title\n\nuser;item;rating;date\na;b;4,5;31/01/2024\nb;c;1.000,5;1.2.2024 10:00\n",
    b"1::2::3::978300760\n2::3::4::978300761\n",
    b" 1 2 1\n 2 3 -1\n",
    b"item\ttitle\tgenres\tprice\nb\tUp\tA|B\t1.5\nb\tHeat\tB\tn/a\n",
    b"item,tag\nb,x\nb,\nc,y\n",
    b'{"user": 1, "item": "b", "rating": 2.5, "review": ["a", {"b": null}]}\n{"user": "\\u00e9", "item": 3}\n',
    b"1 0:1 5:1 8:0.5\n-1 1:1 6:1 8:2\n",
]
PIECES = [
    *'",;:|\t\n\r .-+/#{}[]\\\x1f\x0c\u00a0\u2028\ufeff\u0663\u00b2é0',
    "::",
    "1e999",
    "9" * 25,
    "user",
    "\\ud800",
    "",
]
READERS = [
    lambda path: jaxrec.inspect(path),
    lambda path: read_rows(path).to_frame(),
    lambda path: [use(jaxrec.load([("a", "b")], items=path)) for use in (item_features, item_text)],
    read_links,
    read_ids,
]


def damaged(rng, content, pieces):
    for _ in range(rng.randint(1, 5)):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice(pieces) + content[at + rng.choice([0, 0, 1, 3, 20]) :]
    return content


def read_every_way(path):
    for read in READERS:
        with contextlib.suppress(jaxrec.UserError):
            read(path)


def test_damaged_text_raises_only_user_errors(tmp_path):
    rng, path = random.Random(0), tmp_path / "t.csv"
    for _ in range(ROUNDS):
        path.write_bytes(damaged(rng, rng.choice(SEEDS), [piece.encode() for piece in PIECES]))
        read_every_way(path)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_damaged_binary_raises_only_user_errors(tmp_path, name):
    rng, path, frame = random.Random(0), tmp_path / name, jaxrec.datasets.demo(4, 4, 8).to_frame()
    frame.to_parquet(path, compression=None) if name == "t.parquet" else frame.to_excel(path)
    whole = path.read_bytes()
    for _ in range(ROUNDS // 5):
        content = bytearray(whole)
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        read_every_way(path)


def test_written_rows_are_read_back_exactly(tmp_path):
    rng, path = random.Random(1), tmp_path / "t.csv"
    pieces = [piece for piece in PIECES if piece not in ("\r", "\x1f")]

    def cell():
        return "".join([rng.choice("ab1"), *rng.choices(pieces, k=rng.randint(0, 4)), rng.choice("ab1")])

    for _ in range(ROUNDS):
        rows = [[cell(), cell(), rng.uniform(-5, 5), cell()] for _ in range(rng.randint(1, 6))]
        with path.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.writer(stream, delimiter=rng.choice(",;\t|"), quoting=rng.choice([0, 1, 2]))
            writer.writerows([["user", "item", "rating", "review"], *rows])
        assert read_rows(path).to_frame().to_numpy().tolist() == rows, path.read_bytes()
