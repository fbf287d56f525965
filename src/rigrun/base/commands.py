"""Run another program for its answer, with an argument list and a time limit."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.agent.process_tree import signal_when_parent_dies
from rigrun.base import deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError


class Hung(MachineError):
    """A program passed its time limit."""


@dataclass(frozen=True)
class Answer:
    """How a program ended, and what it printed."""

    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The end of what the program said, for an error message."""
        return text.last_lines(self.stderr.strip() or self.stdout.strip(), 12) or "no output"


def ask(
    argv: Sequence[str],
    *,
    timeout: float,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    stdin: bytes = b"",
) -> Answer:
    """Run `argv`. It is a `MachineError` if it cannot start, hangs, or (with `check`) fails."""
    name = Path(argv[0]).name
    # Files, not pipes: a daemon that the program leaves behind would keep a pipe open.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                argv,
                stdin=given if stdin else subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                pass_fds=pass_fds,
                start_new_session=True,
                preexec_fn=signal_when_parent_dies,
            )
        except OSError as error:
            raise MachineError(f"cannot run {argv[0]}: {error.strerror}") from None
        try:
            if not wait(process, timeout):
                raise Hung(f"{name} did not finish within {text.duration(timeout)}")
        finally:
            if process.returncode is None:
                _abandon(process)
        out.seek(0)
        err.seek(0)
        stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
    answer = Answer(process.returncode, stdout, stderr)
    log.info("%s %s", text.head(shlex.join(argv), 500), describe(answer.status))
    if check and answer.status:
        raise MachineError(f"{name} {describe(answer.status)}: {answer.complaint}")
    return answer


def wait(process: subprocess.Popen[bytes], timeout: float) -> bool:
    """Whether it ended in time. Naps start short, since most programs here take milliseconds."""
    deadline, nap = Deadline.after(timeout), 0.001
    while process.poll() is None and not deadline.passed:
        deadlines.sleep(nap)
        nap = min(nap * 1.05, 0.05)
    return process.returncode is not None


def _abandon(process: subprocess.Popen[bytes]) -> None:
    # A process that is stuck in a driver outlives even SIGKILL, so the wait is bounded too.
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)


def describe(status: int) -> str:
    """An exit status in words."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
