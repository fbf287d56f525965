"""Where each compiler keeps its work, and what in there cannot be trusted."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

TRITON, INDUCTOR, EXTENSIONS = "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"
FOLDERS = {TRITON: "triton", INDUCTOR: "inductor", EXTENSIONS: "extensions"}
SETTINGS = {"TRITON_CACHE_AUTOTUNING": "1"}
TOOLCHAIN = (
    *("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH"),
    *("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "TORCH_XPU_ARCH_LIST"),
)
"""The variables that choose a compiler or its target."""

_PATH_IN_NINJA_DEPS = re.compile(rb"/[^\0]*?\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hip|sycl|inl)\b")


def in_use(env: Mapping[str, str]) -> dict[str, Path]:
    """By variable, the folders that processes with this environment write to."""
    home, user = Path.home(), env.get("USER") or env.get("LOGNAME") or Path.home().name
    defaults = {
        TRITON: Path(env.get("TRITON_HOME") or home, ".triton/cache"),
        INDUCTOR: Path(env.get("TMPDIR") or "/tmp", f"torchinductor_{user}"),
        EXTENSIONS: Path(env.get("XDG_CACHE_HOME") or home / ".cache", "torch_extensions"),
    }
    return {name: Path(env.get(name) or default) for name, default in defaults.items()}


def files_in(folder: Path, since: float = 0) -> Iterator[tuple[Path, os.stat_result]]:
    """The files under `folder` that were written at `since` or later."""
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            # Compilers write by renaming, or into new folders, and both change the folder's time.
            if Path(parent).stat().st_mtime < since:
                continue
            for path in (Path(parent, name) for name in names):
                if (facts := path.lstat()).st_mtime >= since:
                    yield path, facts


def drop_doubtful_extensions(root: Path) -> None:
    """Remove each extension whose build was cut short, or whose inputs have changed since.

    ninja would rebuild only for an input that looks newer, which a restored file need not.
    """
    for build in (root / FOLDERS[EXTENSIONS]).glob("*"):
        built = max((path.stat().st_mtime for path in build.glob("*.so")), default=0)
        if (build / "lock").exists() or any(time > built for time in _changes_of_inputs(build)):
            shutil.rmtree(build, ignore_errors=True)


def _changes_of_inputs(build: Path) -> Iterator[float]:
    try:
        inputs = set(_PATH_IN_NINJA_DEPS.findall((build / ".ninja_deps").read_bytes()))
    except OSError:
        return
    for path in (Path(os.fsdecode(each)) for each in inputs):
        with suppress(OSError):  # A container's own files are not here. Its image is in the key.
            if not path.is_relative_to(build):
                yield path.stat().st_ctime


def drop_libraries(root: Path, since: float) -> None:
    """After a crash. Inductor links in place, and would load a library that is half written."""
    for path, _ in list(files_in(root / FOLDERS[INDUCTOR], since)):
        if path.suffix in (".so", ".o"):
            path.unlink(missing_ok=True)


def roll_back(root: Path, since: float) -> None:
    """After a kill: remove what the run wrote. The machine may have lost part of any file."""
    for path, _ in list(files_in(root, since)):
        compiler, entry, *_ = (*path.relative_to(root).parts, "", "")
        if compiler == FOLDERS[INDUCTOR]:
            path.unlink(missing_ok=True)
        elif entry:  # The files in one of these folders are of no use without one another.
            shutil.rmtree(root / compiler / entry, ignore_errors=True)
            path.unlink(missing_ok=True)
