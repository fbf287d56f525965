"""Make an Invoke task out of a function that takes one record of flags.

Invoke converts no values, loses the boundaries of the arguments after `--`, and dies of SIGTERM
without cleaning up. Every task is spared all three by being made here.
"""

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from invoke import Context, Exit, Task
from msgspec.structs import replace

from rigrun.base.errors import UsageError
from rigrun.config import flags
from rigrun.config.values import Record
from rigrun.exits import perform
from rigrun.tasks.flag_values import help_text

R = TypeVar("R", bound=Record)


class AnyTask(Task[Callable[..., None]]):
    """An Invoke task that remembers the record of its flags, for `rigrun TASK --help`."""

    kind: type[Record] = Record


def task(
    kind: type[R], *, name: str | None = None, positional: Sequence[str] = ()
) -> Callable[[Callable[[R], int | None]], AnyTask]:
    """The fields of `kind` become flags. One called `args` gets what follows `--`."""

    def decorate(action: Callable[[R], int | None]) -> AnyTask:
        options = flags.options(kind)

        def body(context: Context, **given: object) -> None:
            if any(given[name] in ("--help", "-h") for name in positional):
                _ask_for_help(body.__name__)
            if code := perform(lambda: action(_parse(kind, context, given))).code:
                raise Exit(code=code)

        keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        parameters = [inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)]
        for option in options:
            unset = False if option.switch else None
            default = empty if option.name in positional else unset
            parameters.append(inspect.Parameter(option.name, keyword, default=default))
        body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        body.__doc__, body.__name__ = action.__doc__, name or action.__name__
        helps = {option.name: help_text(option) for option in options}
        repeated = [option.name for option in options if option.repeated]
        made = AnyTask(
            body, positional=list(positional), iterable=repeated, auto_shortflags=False, help=helps
        )
        made.kind = kind
        return made

    return decorate


def _ask_for_help(task: str) -> None:
    """Invoke takes the flag in `run --help` for the suite's name. It understands `--help run`."""
    words = sys.orig_argv
    first = len(words) - len(sys.argv) + 1
    at = next(n for n in range(first, len(words)) if words[n].rpartition(".")[2] == task)
    os.execv(sys.executable, [sys.executable, *words[1:at], "--help", words[at]])


def _parse(kind: type[R], context: Context, given: dict[str, object]) -> R:
    # Invoke drops a flag that may be repeated, if it has no value.
    repeated = {option.flag for option in flags.options(kind) if option.repeated}
    words = itertools.takewhile(lambda word: word != "--", sys.argv)
    for word, following in itertools.pairwise([*words, "--"]):
        if word in repeated and following.startswith("--"):
            raise UsageError(f"{word} needs a value")
    record = flags.parse(kind, given)
    if context.remainder:
        if "args" not in kind.__struct_fields__:
            raise UsageError("this task takes no arguments after --")
        record = flags.with_args(record, sys.argv[sys.argv.index("--") + 1 :])
    if context.config.run.dry:
        if "dry_run" not in kind.__struct_fields__:
            raise UsageError("this task has no dry run")
        record = replace(record, dry_run=True)
    return record
