"""A synthetic data set in which every kind of input carries signal."""

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
from jaxrec.data.io.loading import load
from jaxrec.errors import UserError

TOPICS = {
    "Adventure": "quest island voyage treasure jungle",
    "Comedy": "jokes prank wedding sitcom mishap",
    "Crime": "detective heist alibi witness motive",
    "Drama": "family memory letter promise farewell",
    "Fantasy": "dragon wizard kingdom spell legend",
    "Science": "robot orbit signal planet laboratory",
}
VERDICTS = ["awful dreadful unwatchable", "dull weak tedious", "fine passable average", "good enjoyable solid"]
VERDICTS += ["superb wonderful unforgettable"]
COMPANY, DAYTIME, FORMATS = (
    ["alone", "family", "friends"],
    ["morning", "afternoon", "evening"],
    ["film", "series", "short"],
)
GROUPS, START, SPAN = len(TOPICS), 1_672_531_200, 2 * 365 * 86_400

# The legacy generator is the one whose stream NumPy promises never to change.
Random = np.random.RandomState


def demo(users: int = 400, items: int = 300, rows: int = 12_000, seed: int = 0) -> Dataset:
    """Ratings from 1 to 5 by communities of users, each of which favours a genre and mostly trusts its own members.

    A rating also depends on the item's price and format, the company, the time of day and the date. Reviews use the
    words of the item's genre and of the rating. A twentieth of the users have links and no ratings.
    """
    raters = users - users // 20
    if users < 2 or items < 2 or not 1 <= rows <= raters * items:
        raise UserError(f"The demo needs 2 or more users and items, and at most {raters * items:,} rows for these.")
    random = Random(seed)
    community, genre = random.permutation(users) % GROUPS, random.permutation(items) % GROUPS
    second = np.where(random.rand(items) < 0.4, random.randint(GROUPS, size=items), genre)
    form, price = random.randint(len(FORMATS), size=items), random.randn(items)
    taste = np.eye(GROUPS)[community] + 0.3 * random.randn(users, GROUPS)
    traits = 0.7 * np.eye(GROUPS)[genre] + 0.3 * np.eye(GROUPS)[second] + 0.3 * random.randn(items, GROUPS)
    generosity = np.linspace(-0.4, 0.4, GROUPS)[community] + 0.3 * random.randn(users)
    quality = 0.25 * price + 0.2 * (form - 1) + 0.3 * random.randn(items)

    user, item = _choose_pairs(random, taste[:raters], traits, rows)
    company = np.where(random.rand(rows) < 0.5, genre[item] % 3, random.randint(3, size=rows))
    daytime, age = random.randint(3, size=rows), random.rand(rows)
    score = 2.6 + generosity[user] + quality[item] + 1.1 * (taste[user] * traits[item]).sum(axis=1)
    score += 0.3 * (company == genre[item] % 3) + 0.2 * (daytime - 1) + 0.4 * (age - 0.5) + 0.4 * random.randn(rows)
    rating = np.clip(np.rint(score), 1, 5).astype(int)

    topics, names = list(TOPICS.values()), np.array(list(TOPICS), dtype=object)
    review = _words(random, VERDICTS, rating - 1) + " story of " + _words(random, topics, genre[item])
    review += " and " + _words(random, topics, second[item]) + ", " + _words(random, VERDICTS, rating - 1) + " overall"
    title = "The " + _words(random, topics, genre) + " and the " + _words(random, topics, second)
    user_ids, item_ids = (np.array([f"{p}{n}" for n in range(size)]) for p, size in (("u", users), ("i", items)))
    ratings = {
        "user": user_ids[user],
        "item": item_ids[item],
        "rating": rating,
        "timestamp": START + (age * SPAN).astype(np.int64),
        "review": review,
        "company": np.take(COMPANY, company),
        "daytime": np.take(DAYTIME, daytime),
    }
    attributes = {
        "item": item_ids,
        "title": title,
        "genres": np.where(second == genre, names[genre], names[genre] + "|" + names[second]),
        "format": np.take(FORMATS, form),
        "price": np.round(np.exp(2 + 0.3 * price), 2),
    }
    links = pd.DataFrame(user_ids[_choose_links(random, taste)], columns=["truster", "trustee"])
    data = load(pd.DataFrame(ratings), links, pd.DataFrame(attributes), ("company", "daytime"), numeric="price")
    return data.replace(name="demo (synthetic)", notes=())


def _words(random: Random, choices: list[str], which: np.ndarray) -> np.ndarray:
    table = np.array([words.split() for words in choices], dtype=object)
    return table[which, random.randint(table.shape[1], size=len(which))]


def _choose_pairs(random: Random, taste: np.ndarray, traits: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs, skewed to active users, popular items and items that suit the user."""
    users, items = len(taste), len(traits)
    activity, popularity = (weights / weights.sum() for weights in (random.lognormal(size=n) for n in (users, items)))
    keys = np.zeros(0, np.int64)
    for _ in range(20):
        user, offers = random.choice(users, 2 * rows, p=activity), random.choice(items, (4, 2 * rows), p=popularity)
        appeal = [3 * (taste[user] * traits[offer]).sum(axis=1) + random.gumbel(size=2 * rows) for offer in offers]
        keys = pd.unique(np.append(keys, user * items + offers[np.argmax(appeal, axis=0), np.arange(2 * rows)]))
        if len(keys) >= rows:
            break
    else:  # a nearly full matrix, whose rarest pairs would take for ever to draw
        keys = pd.unique(np.append(keys, random.permutation(users * items)))
    return np.divmod(keys[:rows], items)


def _choose_links(random: Random, taste: np.ndarray) -> np.ndarray:
    """Each link goes to the most alike of a few users met at random."""
    users = len(taste)
    truster = np.repeat(np.arange(users), 1 + random.poisson(6, users))
    met = (truster + random.randint(1, users, (16, len(truster)))) % users
    distance = [np.square(taste[truster] - taste[other]).sum(axis=1) for other in met]
    return np.stack([truster, met[np.argmin(distance, axis=0), np.arange(len(truster))]], axis=1)
