"""The errors that jaxrec raises on purpose. The command line prints their message and exits 2."""


class UserError(ValueError):
    """A mistake in the caller's data, settings or files. The message names the cause and, if there is one, the fix."""


class UnsuitableData(UserError):
    """The model cannot run on this data: it lacks something the model needs, or is past the model's limit."""


class Diverged(UserError):
    """Training produced a value that is not finite."""
