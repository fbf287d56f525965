"""Small jobs that run where the tests do. An image has Python, and need have nothing else."""

import glob
import importlib.metadata
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def stay(seconds: str) -> None:
    """Be a container's first process, which by default ignores SIGTERM and collects zombies."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    end = time.monotonic() + float(seconds)
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 3600))


def require(*needs: str) -> None:
    """A name with a slash is a path or a glob, and any other a program."""
    found = {n: glob.glob(n) if "/" in n else shutil.which(n) for n in needs}  # noqa: PTH207
    if missing := [need for need in needs if not found[need]]:
        sys.exit(f"missing: {', '.join(missing)}")


def writable(folder: str) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        sys.exit(error.strerror)


def with_stdin(pipe: str, *argv: str) -> None:
    """Become a command whose standard input is a named pipe."""
    os.dup2(os.open(pipe, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # The command would inherit SIG_IGN.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except (OSError, ValueError) as error:
        print(f"cannot start {argv[0]}: {error}", file=sys.stderr)
        sys.exit(127)


def packages() -> None:
    listed = {d.metadata["Name"]: d.version for d in importlib.metadata.distributions()}
    print("\n" + json.dumps({name: listed[name] for name in sorted(filter(None, listed))}))


def give_back(user: str, since: str, *folders: str) -> None:
    """Hand what `user` has made since a time to the owner of the folder that it is in.

    Owners are read from in here, so this holds under any mapping of user ids.
    """
    for folder in filter(os.path.isdir, folders):
        owner = Path(folder).stat()
        for parent, inner, files in os.walk(folder) if owner.st_uid != int(user) else ():
            for path in (Path(parent, name) for name in (*inner, *files)):
                with suppress(OSError):
                    stat = path.lstat()
                    if stat.st_uid == int(user) and stat.st_ctime >= float(since):
                        os.lchown(path, owner.st_uid, owner.st_gid)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
