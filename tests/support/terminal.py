"""A program on a real pseudo-terminal, with a user who reads and types."""

import fcntl
import os
import pty
import re
import select
import termios
import time


class Terminal:
    """The program is the terminal's foreground job, so Ctrl-C signals it as in a shell."""

    def __init__(self, project, *argv, **options):
        self.screen, self._read = "", 0
        self._master, self.device = pty.openpty()
        self.process = project.start(
            *argv,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env={"TERM": "dumb"},
            **options,
        ).process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self.device)

    def _look(self):
        if ready := select.select([self._master], [], [], 0.05)[0]:
            self.screen += os.read(self._master, 1 << 16).decode(errors="replace").replace("\r", "")
        return ready

    def expect(self, pattern):
        """Wait for what comes next on the screen, and return the match."""
        deadline = time.monotonic() + 90
        while not (match := re.compile(pattern).search(self.screen, self._read)):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{self.screen}"
            assert self._look() or self.process.poll() is None, f"no {pattern!r} in:\n{self.screen}"
        self._read = match.end()
        return match

    def type(self, keys):
        os.write(self._master, keys.encode())

    def answer(self, command):
        self.expect(r"\(Pdb\) ")
        self.type(f"{command}\n")

    def finish(self):
        deadline = time.monotonic() + 90
        while self._look() or self.process.poll() is None:
            assert time.monotonic() < deadline, self.screen
        return self.process.returncode
