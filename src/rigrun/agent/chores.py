"""Small jobs that run where the tests do. An image has Python, and need have nothing else.

`python chores.py FUNCTION ARGS...` calls one. A container's command holds this file's path, and
the container may be started again after rigrun is upgraded, so the file must not move.
"""

import glob
import importlib.metadata
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

MARKERS = "markers.json"
REPORT = "environment.json"


def stay(seconds: str, exchange: str) -> None:
    """Be a container's first process, which must reap orphans and handle SIGTERM itself."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    end = time.monotonic() + float(seconds)
    try:
        _report(Path(exchange))
    except OSError as error:  # It stays, since a container is started again to hand files back.
        print(error, file=sys.stderr, flush=True)
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 3600))


def _report(exchange: Path) -> None:
    """Write down this process's environment, if every marker file made outside is in sight."""
    missing = []
    for marker in json.loads((exchange / MARKERS).read_bytes()):
        try:
            Path(marker).stat()
        except FileNotFoundError:
            missing.append(f"{marker}: no such file")
        except PermissionError:
            continue
    if missing:
        raise OSError("\n".join(missing))
    # Python may have added LC_CTYPE to `os.environ`.
    pairs = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    draft = exchange / f"{REPORT}.part"
    draft.write_text(json.dumps(dict(pair.partition("=")[::2] for pair in pairs if pair)))
    draft.chmod(0o644)
    draft.replace(exchange / REPORT)


def has_shell_script(*words: str) -> None:
    """Succeed if one of a command's words is a shell script."""
    for word in words:
        with suppress(OSError), Path(shutil.which(word) or word).open("rb") as file:
            if word.endswith(".sh") or re.match(rb"#!.*\b(ba|da|a|z)?sh\b", file.readline(200)):
                return
    sys.exit(1)


def require(*needs: str) -> None:
    """Fail unless all exist. A name with a slash is a path or a glob, and any other a program."""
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


def projects() -> None:
    """Print the folders that packages were installed from, and whether each is editable."""
    found = {}
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            found[unquote(urlsplit(origin["url"]).path)] = origin["dir_info"].get("editable")
    print("\n" + json.dumps(found))


def overlay(folder: str) -> None:
    """Make a virtual environment that sees this one's packages, and takes new ones itself."""
    import site
    import venv

    venv.create(folder, symlinks=True)
    outer = [*site.getsitepackages(), site.getusersitepackages()]
    lines = [f"import site; site.addsitedir({path!r})\n" for path in sys.path if path in outer]
    for packages in Path(folder).glob("lib/*/site-packages"):
        (packages / "~outer.pth").write_text("".join(lines))  # By its name, it is read last.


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
