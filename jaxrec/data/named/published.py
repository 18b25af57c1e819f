"""The nine public data sets: where each is published, whom to credit, and how its files become a `Dataset`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
from jaxrec.data.io.loading import load
from jaxrec.data.keys import context_codes, row_keys
from jaxrec.data.repeats import merged
from jaxrec.data.splits import mix, row_hashes


class Download(NamedTuple):
    """One published file or archive, and the files needed from it."""

    url: str
    files: tuple[str, ...]
    sha256: str | None = None


class Published(NamedTuple):
    """A public data set. `read` takes the paths of the downloads' files, in order."""

    downloads: tuple[Download, ...]
    read: Callable[..., Dataset]
    credit: str
    terms: str = "Published for research. Cite the paper, and ask its authors before any other use."


ML_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)
FRAPPE_CONTEXT = ("daytime", "weekday", "isweekend", "homework", "cost", "weather", "country", "city")


def _with_categories(ratings: Path, trust: Path, columns: str) -> Dataset:
    """Ciao's files give an item's category on each of its ratings."""
    rows = load(ratings, columns=columns, context="category").to_frame()
    return load(ratings, trust, rows[["item", "category"]].drop_duplicates("item"), columns=columns)


def _ml_100k(ratings: Path, movies: Path) -> Dataset:
    table = pd.read_csv(movies, sep="|", header=None, dtype=str, encoding="latin-1")
    genres = ["|".join(np.compress(flags, ML_100K_GENRES.split())) for flags in table.iloc[:, 5:].to_numpy() == "1"]
    return load(ratings, items=pd.DataFrame({"item": table[0], "title": table[1], "genres": genres}))


def _frappe(logs: Path) -> Dataset:
    """Each log with label 1, and two apps that the user did not use in that context with label -1."""
    used = merged(load(logs, context=FRAPPE_CONTEXT, columns="weight=_")).replace(weight=None)  # `cnt` is the label
    situation = pd.factorize(row_keys([(used.user, len(used.user_ids)), *context_codes(used.context)]))[0]
    apps, bits = len(used.item_ids), row_hashes(used, "negatives")
    log, item = np.tile(np.arange(len(used)), 3), np.tile(used.item, 3)
    redraw = np.arange(len(used), len(log))
    for attempt in range(1, 100):
        salt = (redraw // len(used) + 3 * attempt).astype(np.uint64)
        item[redraw] = mix(bits[log[redraw]] + salt) % np.uint64(apps)
        redraw = np.flatnonzero(pd.Index(situation[log] * apps + item).duplicated())
        if not len(redraw):
            break
    data = used.rows(log).replace(item=item, rating=np.where(np.arange(len(log)) < len(used), 1.0, -1.0))
    note = "Each log has label 1. Two apps drawn at random for each log have label -1."
    return data.rows(np.setdiff1d(np.arange(len(log)), redraw)).replace(notes=(note,))


_CORNAC = "https://static.preferred.ai/cornac/datasets"
_GROUPLENS = "https://files.grouplens.org/datasets"
_MOVIELENS_CREDIT = "GroupLens; Harper and Konstan 2015, The MovieLens Datasets: History and Context"
_MOVIELENS_TERMS = "Research use, with credit. No redistribution or commercial use without GroupLens's permission."
_AMAZON = "reviews_Musical_Instruments_5.json.gz"

PUBLISHED = {
    "filmtrust": Published(
        (Download(f"{_CORNAC}/filmtrust/filmtrust.zip", ("ratings.txt", "trust.txt")),),
        load,
        "Guo, Zhang and Yorke-Smith 2013",
    ),
    "ciaodvd": Published(
        (Download("https://guoguibing.github.io/librec/datasets/CiaoDVD.zip", ("movie-ratings.txt", "trusts.txt")),),
        lambda ratings, trust: _with_categories(ratings, trust, "user,item,category,_,rating,timestamp"),
        "Guo, Zhang, Thalmann and Yorke-Smith 2014",
    ),
    "epinions": Published(
        (
            Download(f"{_CORNAC}/epinions/ratings_data.zip", ("ratings_data.txt",)),
            Download(f"{_CORNAC}/epinions/trust_data.zip", ("trust_data.txt",)),
        ),
        load,
        "Massa and Avesani 2007",
    ),
    "ciao": Published(
        (
            Download(
                "https://www.cse.msu.edu/~tangjili/datasetcode/ciao.zip",
                ("rating.mat", "trustnetwork.mat"),
                "dee78c18b4a0843791e82b522f632a1166296e6048537b13b18c281a12e8f741",
            ),
        ),
        lambda ratings, trust: _with_categories(ratings, trust, "user,item,category,rating"),
        "Tang, Gao and Liu 2012",
    ),
    "lastfm": Published(
        (
            Download(
                f"{_GROUPLENS}/hetrec2011/hetrec2011-lastfm-2k.zip",
                ("user_artists.dat", "user_friends.dat"),
                "6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
            ),
        ),
        load,
        "Last.fm; Cantador, Brusilovsky and Kuflik 2011",
        "Non-commercial use, with credit.",
    ),
    "ml-100k": Published(
        (Download(f"{_GROUPLENS}/movielens/ml-100k.zip", ("u.data", "u.item")),),
        _ml_100k,
        _MOVIELENS_CREDIT,
        _MOVIELENS_TERMS,
    ),
    "ml-1m": Published(
        (Download(f"{_GROUPLENS}/movielens/ml-1m.zip", ("ratings.dat", "movies.dat")),),
        lambda ratings, movies: load(ratings, items=movies, item_columns="item,title,genres", encoding="latin-1"),
        _MOVIELENS_CREDIT,
        _MOVIELENS_TERMS,
    ),
    "frappe": Published(
        (
            Download(
                "https://raw.githubusercontent.com/irecsys/CARSKit/master/context-aware_data_sets/Mobile_Frappe.zip",
                ("frappe.csv",),
                "4adc616de57170f282397f6e6e30215f97fa7ad1b7f40bd12ef5dceaaf3e9b4e",
            ),
        ),
        _frappe,
        "Baltrunas, Church, Karatzoglou and Oliver 2015",
        "Research use, with credit. No deanonymising, and no redistribution or commercial use without permission.",
    ),
    "amazon-musical-instruments": Published(
        (Download(f"https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/{_AMAZON}", (_AMAZON,)),),
        load,
        "He and McAuley 2016",
    ),
}
