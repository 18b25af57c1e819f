"""Named data sets: a synthetic demo, and nine public sets that download on first use."""

from jaxrec.data.dataset import Dataset
from jaxrec.data.named.demo import demo
from jaxrec.data.named.fetching import fetch
from jaxrec.data.named.published import PUBLISHED
from jaxrec.errors import UserError, did_you_mean
from jaxrec.host import logs

_log = logs.logger(__name__)

__all__ = ["demo", "load", "names"]


def names() -> list[str]:
    """The names that `load` takes."""
    return ["demo", *PUBLISHED]


def load(name: str) -> Dataset:
    """A named data set. Its credit and terms go to standard error.

    Public sets are kept in the user's cache folder. If `JAXREC_DATA` names a folder, they are read from its
    subfolder `name` and nothing is downloaded.

    Example:
        >>> jaxrec.datasets.load("demo").task
        'rating'
    """
    if name == "demo":
        return demo()
    if name not in PUBLISHED:
        guess = did_you_mean(name, names())
        raise UserError(f"There is no data set {name!r}.{guess} The sets are {', '.join(names())}.")
    published = PUBLISHED[name]
    _log.info(f"{name}: {published.credit}. {published.terms}")
    paths = [path for download in published.downloads for path in fetch(name, download)]
    data = published.read(*paths)
    layouts = tuple(map(str, paths))  # how the files are laid out is no news to someone who only named the set
    return data.replace(name=name, notes=tuple(note for note in data.notes if not note.startswith(layouts)))
