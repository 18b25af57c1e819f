"""The `jaxrec` command.

Each command is a module here with a docstring (its help), `define(args)`, which adds its flags to a private
`FlagValues`, and `run(args)`. A module imports pandas and JAX only inside `run`, so that `--help` is instant.
"""

import gc
import importlib
import inspect
import io
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from types import ModuleType

from absl import flags

from jaxrec.cli import signals
from jaxrec.cli.output import say
from jaxrec.errors import UserError, did_you_mean
from jaxrec.version import VERSION

COMMANDS = {
    "inspect": "count what is in the data",
    "split": "write train and test files",
    "compare": "find the best model for the data",
    "tune": "search one model's settings",
    "train": "fit a model and save it",
    "evaluate": "measure a saved model on test rows",
    "predict": "score user-item pairs",
    "recommend": "list each user's top items",
    "similar": "list a user's friends, or the items most like an item",
    "explain": "show what counted towards one of draat's scores",
    "models": "list the models, or one model's settings",
}
_HELP = {"--help", "-h", "-help", "--helpshort", "--helpfull"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 2 for a user's mistake."""
    gc.set_threshold(200_000)  # rescanning what imports and tracing make is a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected output is a file that jaxrec may read again
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with signals.raising_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return 0
    except signals.Terminated:
        say("Terminated.")
        return signals.STATUS
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except BrokenPipeError:
        _drop_output()
        return 141
    except (UserError, flags.Error) as error:
        say(f"jaxrec: {error}")
    except MemoryError:
        say("jaxrec: There is not enough memory. Try less data or a lower rank.")
    except OSError as error:
        say(f"jaxrec: {error.filename or 'Cannot write the output'}: {error.strerror or error}.")
        if error.filename is None:
            _drop_output()
    return 2


def _drop_output() -> None:
    """Stops Python from failing again when it flushes standard output at exit."""
    if (stream := sys.__stdout__) is not None and stream is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch(words: list[str]) -> None:
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if not words or words[0] in _HELP:
        print(_overview())
    elif words[0] == "--version":
        print(f"jaxrec {VERSION}")
    elif words[0] not in COMMANDS:
        raise UserError(f"There is no command {words[0]!r}.{did_you_mean(words[0], COMMANDS)} See `jaxrec --help`.")
    else:
        command, args = importlib.import_module(f"jaxrec.cli.{words[0]}"), flags.FlagValues()
        command.define(args)
        if _HELP.intersection(words):
            print(_help(command, args))
        else:
            _parse(words, args)
            command.run(args)


def _underscored(word: str) -> str:
    name, equals, value = word[2:].partition("=")
    name = name.replace("no-", "no", name.startswith("no-")).replace("-", "_")
    return f"--{name}{equals}{value}" if word.startswith("--") else word


def _parse(words: list[str], args: flags.FlagValues) -> None:
    see = f"See `jaxrec {words[0]} --help`."
    try:
        expanded = args.read_flags_from_files(words[1:])
        _, *stray = args([words[0], *map(_underscored, expanded)])
    except flags.UnrecognizedFlagError as error:
        guess = did_you_mean(error.flagname, args, "--{}")
        raise UserError(f"There is no flag --{error.flagname}.{guess} {see}") from None
    except UnicodeDecodeError:
        raise UserError("The --flagfile is not a text file.") from None
    if stray:
        raise UserError(f"{stray[0]!r} needs a flag before it, as in --name=value. {see}")
    # An unset shell variable must not quietly mean "no trust file".
    if empty := [name for name in args if args[name].present and args[name].value == ""]:
        raise UserError(f"--{empty[0]} is empty. {see}")


def _overview() -> str:
    commands = "\n".join(f"  {name:10} {summary}" for name, summary in COMMANDS.items())
    return (
        "Recommendation from ratings, trust links, reviews and context.\n\n"
        f"usage: jaxrec COMMAND [--flag=value ...]\n\n{commands}\n\n"
        "`jaxrec COMMAND --help` lists a command's flags. `jaxrec compare` alone runs on a synthetic demo set."
    )


def _help(command: ModuleType, args: flags.FlagValues) -> str:
    lines = [inspect.cleandoc(command.__doc__ or ""), ""]
    for name in args:
        flag = args[name]
        text = flag.help.partition(";\n    repeat this option")[0]
        text += "" if flag.default in (None, False, []) or flag.boolean else f" Default: {flag.default}."
        shown = f"--no{name}" if flag.default is True else f"--{name}"
        lines.append(textwrap.fill(text, 110, initial_indent=f"  {shown:17}", subsequent_indent=" " * 19))
    return "\n".join([*lines, f"  {'--flagfile':17}A file with more flags, one a line."])
