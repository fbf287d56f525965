"""The `rigrun` command: the Invoke collection as a program of its own."""

import os
import re
import signal
import sys
from typing import NoReturn

from invoke import Argument, Exit, ParseError, Program

from rigrun import tasks
from rigrun.base import console, files
from rigrun.base.errors import UsageError, unknown
from rigrun.config.load import load
from rigrun.tasks import ci, help


class _Rigrun(Program):
    """Invoke's program, with rigrun's own help, messages and exit codes."""

    def parse_collection(self) -> None:
        # Loaded here, where Invoke turns a bad configuration's Exit into an exit code.
        self.namespace = tasks.collection()
        super().parse_collection()

    def parse_core(self, argv: list[str] | None) -> None:
        try:
            super().parse_core(argv)
        except ParseError as error:
            self._refuse(str(error))

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            self._refuse(self._explain(str(error)))

    def _explain(self, complaint: str) -> str:
        """Invoke's "No idea what 'x' is!", with the nearest task or flag."""
        if not (match := re.fullmatch(r"No idea what '(.*)' is!", complaint)):
            return complaint
        word, contexts = match[1], self.parser.contexts
        named = [contexts[name] for name in self.core.unparsed[:1] if name in contexts]
        if not named:
            return unknown("task", word, self.collection.task_names)
        if word.startswith("--"):
            return unknown("flag", word.partition("=")[0], named[0].flags)
        return f"unexpected argument {word!r}; arguments for the test runner go after --"

    def _refuse(self, message: str) -> NoReturn:
        raise Exit(console.inert(f"rigrun: {message}"), UsageError.exit_code)

    def print_help(self) -> None:
        """Leave out Invoke's own flags, which concern shell commands that rigrun never runs."""
        console.say(help.overview(ci.checked(load()), self.collection))

    def print_task_help(self, name: str) -> None:
        console.say(help.of_task(name, self.collection[name]))

    def print_version(self) -> None:
        print(f"rigrun {files.version()}")

    def task_args(self) -> list[Argument]:
        return []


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
