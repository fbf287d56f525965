"""The `rigrun` command: the Invoke collection as a program of its own."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from invoke import Argument, Exit, ParseError, Program

from rigrun import tasks
from rigrun.base import console, files
from rigrun.base.errors import UsageError, unknown
from rigrun.config.load import load, which_suites
from rigrun.tasks import ci, help


class _Rigrun(Program):
    """Invoke's program, with rigrun's own help, messages and exit codes."""

    def parse_collection(self) -> None:
        # Loaded here, where Invoke turns a bad configuration's Exit into an exit code.
        self.namespace = tasks.collection()
        super().parse_collection()

    def parse_core(self, argv: list[str] | None) -> None:
        with _as_usage_error():
            super().parse_core(argv)

    def parse_tasks(self) -> None:
        with _as_usage_error(self._explain):
            super().parse_tasks()

    def parse_cleanup(self) -> None:
        with _as_usage_error(self._explain):  # `rigrun --help NO_SUCH_TASK`
            super().parse_cleanup()

    def _explain(self, complaint: str) -> str:
        """Invoke's complaint about the command line, with what to do instead."""
        task = next((name for name in self.core.unparsed[:1] if name in self.parser.contexts), "")
        see_help = f"`rigrun {task} --help` says more"
        if match := re.fullmatch(r"No idea what '(.*)' is!", complaint):
            word = match[1]
            if not task:
                return self._no_such_task(word)
            if word.startswith("--"):
                flags = self.parser.contexts[task].flags
                no_such = unknown("flag", word.partition("=")[0], flags, f"{see_help}.")
                return f"{no_such} Flags for the test runner go after --"
            return f"unexpected argument {word!r}; arguments for the test runner go after --"
        if match := re.fullmatch(r"'(.*)' did not receive required .*: (.*)", complaint):
            if match[1] == "run":
                return f"run needs a suite's name; {which_suites(load())}"
            missing = match[2].replace("'", "").upper()
            return f"{match[1]} needs {missing}; {see_help}"
        if match := re.match(r"Flag <Argument: (\w+).*> needed value", complaint):
            return f"--{match[1].replace('_', '-')} needs a value; {see_help}"
        return complaint

    def _no_such_task(self, word: str) -> str:
        advice = "`rigrun --help` lists the tasks"
        if word.startswith("-"):
            return f"{word} needs a task before it; {advice}"
        if word in load().suites:
            return f"{word} is a suite, not a task; use `rigrun run {word}`"
        if word not in self.collection.collections and Path(word.partition("::")[0]).exists():
            return f"{word} is a path, not a task; `rigrun pytest -- PATH` runs the tests there"
        return unknown("task", word, self.collection.task_names, advice)

    def print_help(self) -> None:
        """Leave out Invoke's own flags, which concern shell commands that rigrun never runs."""
        console.say(help.overview(ci.checked(load()), self.collection))

    def print_task_help(self, name: str) -> None:
        console.say(help.of_task(name, self.collection[name]))

    def print_version(self) -> None:
        print(f"rigrun {files.version()}")

    def task_args(self) -> list[Argument]:
        return []


@contextmanager
def _as_usage_error(explain: Callable[[str], str] = str) -> Iterator[None]:
    """Invoke would exit 1, which means that tests have failed."""
    try:
        yield
    except ParseError as error:
        message = console.inert(f"rigrun: {explain(str(error))}")
        raise Exit(message, UsageError.exit_code) from None


def main() -> None:
    console.replace_closed_streams()
    try:
        try:
            _Rigrun(name="rigrun", binary="rigrun").run()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # Invoke prints its help by itself, and the reader may have had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
