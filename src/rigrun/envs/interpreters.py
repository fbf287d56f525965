"""Find Python interpreters, and ask one what it has installed."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from rigrun.base import commands, text
from rigrun.base.errors import MachineError
from rigrun.config.values import DeviceKind
from rigrun.devices import vendors
from rigrun.process.site import AGENT, Site


class Interpreter(msgspec.Struct, frozen=True):
    """A Python and what it has installed, as `agent.probe` reports it."""

    path: str
    version: str
    pytest: bool = False
    torch: str = ""
    torch_dir: str = ""
    torch_version_keys: tuple[str, ...] = ()
    """The names that are set in its `torch.version`."""
    abi: int | None = None
    recompiles: bool = False
    """Whether it would compile torch or pytest again at every start."""

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def torch_device(self) -> DeviceKind:
        """The accelerator that its torch was built for."""
        return vendors.built_for(self.torch_version_keys)


def probe(python: str, site: Site | None = None) -> Interpreter:
    site = site or Site()
    argv = [*site.prefix, python, str(AGENT), "probe"]
    answer = commands.ask(argv, timeout=300, check=False, env=site.client_env())
    try:
        return msgspec.json.decode(text.last_lines(answer.stdout, 1), type=Interpreter)
    except ValueError:
        said = text.last_lines(answer.complaint, 1)
        raise MachineError(f"{python} is not a working Python 3.10 or later: {said}") from None


def active(site: Site) -> Interpreter:
    """The activated environment. Without one: rigrun's own if it has pytest, else PATH's."""
    if site.python:
        return probe(site.python, site)
    env = site.client_env()
    if prefix := env.get("VIRTUAL_ENV"):
        return probe(f"{prefix}/bin/python", site)
    conda = [f"{env['CONDA_PREFIX']}/bin/python"] if env.get("CONDA_PREFIX") else []
    on_path = filter(None, [shutil.which("python3", path=env.get("PATH"))])
    found = []
    for candidate in dict.fromkeys([*conda, sys.executable, *on_path]):
        with suppress(MachineError):
            found.append(probe(candidate, site))
            if found[-1].pytest:
                return found[-1]
    return found[0] if found else probe(sys.executable, site)


def find(minor: str) -> Interpreter:
    """A working Python of this version. pyenv has shims for versions that are not active."""
    for candidate in dict.fromkeys(_candidates(minor)):
        if os.access(candidate, os.X_OK):
            with suppress(MachineError):
                if (interpreter := probe(str(candidate))).minor == minor:
                    return interpreter
    raise MachineError(
        f"Python {minor} was not found on PATH or in pyenv, uv or conda;"
        f" install it, for example with `uv python install {minor}`"
    )


def _candidates(minor: str) -> Iterator[Path]:
    name, home, env = f"python{minor}", Path.home(), os.environ
    for folder in (str(Path(sys.executable).parent), *os.get_exec_path()):
        yield Path(folder, name)

    data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    conda = [Path(env[key]) for key in ("CONDA_PREFIX", "MAMBA_ROOT_PREFIX") if env.get(key)]
    if executable := env.get("CONDA_EXE") or shutil.which("conda"):
        conda.append(Path(executable).resolve().parent.parent)
    conda += [
        home / root for root in (".conda", "miniconda3", "miniforge3", "anaconda3", "micromamba")
    ]
    shelves = [
        Path(env.get("PYENV_ROOT") or home / ".pyenv") / "versions",
        Path(env.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python"),
        *(root / "envs" for root in conda),
    ]
    for shelf in shelves:
        yield from sorted(shelf.glob(f"*/bin/{name}"), key=_newest_first)
    with suppress(OSError):
        conda += map(Path, (home / ".conda/environments.txt").read_text().splitlines())
    for root in conda:
        yield root / "bin" / name


def _newest_first(path: Path) -> list[int]:
    return [-int(number) for number in re.findall(r"\d+", path.parent.parent.name)]
