"""Share folders with a container at their own paths, and notice when the engine lacks them.

The engine looks a path up on its own machine. If rigrun runs in a container beside it, the path
may be missing there, which podman refuses and docker fills with an empty folder, or be another one.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rigrun.agent.chores import MARKERS
from rigrun.base import files
from rigrun.base.errors import MachineError, UsageError
from rigrun.process.site import CHORES

EXCHANGE = Path("/.rigrun")
"""Where a container has the folder that `exchange` names."""

_PACKAGE = Path(__file__).parent.parent


def exchange(scratch: Path) -> Path:
    """A folder for whichever user an ENTRYPOINT changes to. Here, `scratch` keeps others out."""
    return scratch / EXCHANGE.name


def outermost(folders: Iterable[Path]) -> list[Path]:
    unique = dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders)
    return [folder for folder in unique if unique.keys().isdisjoint(folder.parents)]


def _own() -> list[Path]:
    return [_PACKAGE, files.bundled() / "suites", files.bundled() / "ci"]


def options(writable: Sequence[Path], mounts: Sequence[str], root: Path) -> list[str]:
    """For these folders, rigrun's own code, and the user's `mounts`, which start from `root`."""
    own, volumes = _own(), []
    for folder in outermost([*writable, *own]):
        if ":" in str(folder):
            raise UsageError(f"{folder} cannot be mounted, because it has a colon; rename it")
        volumes.append(f"{folder}:{folder}" + (":ro" if folder in own else ""))
    for mount in mounts:
        source, _, rest = mount.partition(":")
        if source.startswith((".", "~")) or "/" in source:  # Anything else names a volume.
            source = os.path.normpath(root / Path(source).expanduser())
        volumes.append(f"{source}:{rest or source}")
    return [f"--volume={volume}" for volume in dict.fromkeys(volumes)]


def marker(scratch: Path) -> str:
    """The name of a file that tells this machine's folders from others at the same paths."""
    return f".{scratch.name}"


@contextmanager
def marked(writable: Sequence[Path], scratch: Path) -> Iterator[list[Path]]:
    """Put a marker in each folder for this block. One that takes none goes unchecked."""
    with ExitStack() as undo:
        made = []
        for path in (folder / marker(scratch) for folder in writable):
            with suppress(OSError):
                path.touch()
                undo.callback(path.unlink, missing_ok=True)
                made.append(path)
        yield made


def check(said: str, writable: Sequence[Path], scratch: Path, engine: str) -> None:
    """Raise a `MachineError` if the engine, Python or `stay` has `said` that a path is missing."""
    complaints = "\n".join(line for line in said.split("\n") if "no such file" in line.lower())

    def is_missing(folder: Path) -> bool:
        signs = [f"statfs {folder}", str(folder / marker(scratch))]
        if folder in CHORES.parents:
            signs.append(str(CHORES))
        if folder == scratch or folder in scratch.parents:
            signs += [f"statfs {exchange(scratch)}", str(EXCHANGE / MARKERS)]
        return any(re.search(f"{re.escape(sign)}[:']", complaints) for sign in signs)

    needed = outermost([*writable, *_own()])
    if missing := [folder for folder in needed if is_missing(folder)]:
        lasting = outermost(folder.parent if folder == scratch else folder for folder in needed)
        volumes = " ".join(f"--volume={folder}:{folder}" for folder in lasting)
        raise MachineError(
            f"{engine} does not see this machine's {', '.join(map(str, missing))}, as happens when"
            " rigrun itself runs in a container. Mount these folders into that container, each at"
            f" the path that it has on the engine's machine: {volumes}. TMPDIR, RIGRUN_CACHE_DIR"
            " and RIGRUN_LOCK_DIR can move rigrun's folders into one that is shared"
        )
