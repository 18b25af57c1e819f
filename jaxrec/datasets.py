"""Named data sets."""

from jaxrec.data.dataset import Dataset
from jaxrec.data.demo import demo
from jaxrec.errors import UserError


def names() -> list[str]:
    """The names that `load` takes."""
    return ["demo"]


def load(name: str) -> Dataset:
    """A named data set."""
    if name != "demo":
        raise UserError(f"There is no data set {name!r}.")
    return demo()
