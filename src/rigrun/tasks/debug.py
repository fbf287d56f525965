"""`rigrun debug`.

Invoke has no optional positional argument, and no flags that depend on another. So the task is
made to fit the command line: with or without a suite, and with its pipeline's flags if it has one.
"""

import itertools
import sys
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from rigrun.base.errors import UsageError
from rigrun.config.flags import RunFlags, options
from rigrun.config.load import pick
from rigrun.config.schema import Config, Suite
from rigrun.config.values import about
from rigrun.pipeline.flags import flags_of
from rigrun.tasks.define import AnyTask, task

_PIPELINE = "Run in this pipeline's container and env, after its set-up. Its flags then apply too."
_OWN_FLAGS: list[tuple[str, Any, None]] = [
    # Not `suite`, which a pipeline may have as an input.
    (
        "suite_name",
        Annotated[
            str | None, about("Default: what pytest finds here.", "SUITE", heading="Debugging")
        ],
        None,
    ),
    ("pipeline", Annotated[str | None, about(_PIPELINE, "NAME")], None),
]


def task_for(config: Config) -> AnyTask:
    def debug(flags: Any) -> int:
        """Run tests in the foreground, with pdb: rigrun debug [SUITE] [FLAGS] [-- RUNNER_ARGS]."""
        if flags.slurm:
            raise UsageError("rigrun debug runs on this machine alone; leave out --slurm")
        suite = pick(config, [flags.suite_name])[0] if flags.suite_name else Suite.plain()
        flags = replace(flags, in_foreground=True)
        if flags.pipeline is None:
            from rigrun.run.suites import run_suites

            return run_suites(config, [suite], flags)
        from rigrun.pipeline.debug import debug_in

        return debug_in(config, config.pipeline(flags.pipeline), suite, flags)

    words = _words_after("debug")
    name = _value_of("--pipeline", words)
    # Invoke would stumble over the flags of a pipeline that has a mistake, and not name that.
    pipeline = config.pipeline(name) if name in config.mistakes else config.pipelines.get(name)
    base = flags_of(pipeline) if pipeline else RunFlags
    kind: Any = msgspec.defstruct("DebugFlags", _OWN_FLAGS, bases=(base,), frozen=True)
    return task(kind, positional=["suite_name"] if _names_a_suite(words, kind) else [])(debug)


def _names_a_suite(words: list[str], kind: type[RunFlags]) -> bool:
    """Whether one of the words is neither a flag nor the value of the flag before it."""
    switches = {option.flag for option in options(kind) if option.switch}
    for before, word in itertools.pairwise(["", *words]):
        is_value = before.startswith("-") and "=" not in before and before not in switches
        if not (is_value or word.startswith("-")):
            return True
    return False


def _words_after(task_name: str) -> list[str]:
    """The task's own part of the command line."""
    words = itertools.takewhile(lambda word: word != "--", sys.argv[1:])
    return [*itertools.dropwhile(lambda word: word.rpartition(".")[2] != task_name, words)][1:]


def _value_of(flag: str, words: list[str]) -> str:
    parts = [part for word in words for part in word.split("=", 1)]
    return dict(itertools.pairwise(parts)).get(flag, "")
