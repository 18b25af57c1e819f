"""The errors that jaxrec raises on purpose. The command line prints their message and exits 2."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the caller's data, settings or files. The message names the cause and, if there is one, the fix."""


class UnsuitableData(UserError):
    """The model cannot run on this data: it lacks something the model needs, or is past the model's limit."""


class Diverged(UserError):
    """Training produced a value that is not finite."""


def did_you_mean(name: object, known: Iterable[str], form: str = "{}") -> str:
    """A space and a question with the nearest of `known`, written in `form`, or nothing if none is near."""
    return "".join(f" Did you mean {form.format(near)}?" for near in difflib.get_close_matches(str(name), known, 1))
