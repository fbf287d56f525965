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
from rigrun.config.devices import DeviceKind
from rigrun.config.values import Download
from rigrun.devices import vendors
from rigrun.process.site import AGENT, Local, Site


class Interpreter(msgspec.Struct, frozen=True):
    """A Python and what it has installed, as `agent.probe` reports it."""

    path: str
    version: str
    pytest: bool = False
    pytest_version: str = ""
    torch: str = ""
    torch_dir: str = ""
    torch_stamp: str = ""
    """It changes when torch is installed or built again."""
    torch_version_keys: tuple[str, ...] = ()
    """The names that are set in its `torch.version`."""
    abi: int | None = None
    packages: str = ""
    compilers: str = ""
    """Digests of the versions of all its packages, and of those that compile kernels."""
    versions: dict[str, str] = {}
    """Of its packages, by name."""
    recompiles: bool = False
    """Whether it would compile torch or pytest again at every start."""

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def torch_device(self) -> DeviceKind:
        """The accelerator that its torch was built for."""
        return vendors.built_for(self.torch_version_keys)


def markers_of(version: str) -> dict[str, str]:
    """What a requirement's markers are to know of the Python with this full version."""
    return {"python_version": version.rpartition(".")[0], "python_full_version": version}


def probe(python: str, site: Site | None = None) -> Interpreter:
    site = site or Local()
    argv = site.command(python, str(AGENT), "probe")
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
    """A working Python of this version."""
    for candidate in _candidates(minor):
        with suppress(MachineError):
            if (interpreter := probe(candidate)).minor == minor:
                return interpreter
    raise MachineError(
        f"Python {minor} was not found on PATH or in pyenv, uv or conda;"
        f" install it, for example with `uv python install {minor}`"
    )


def to_build_from(minor: str, download: Download) -> Interpreter | None:
    """The Python to build an environment from. None, if uv is to download one."""
    if int(minor.partition(".")[2]) < 10:
        raise MachineError(f"Python {minor} is too old; the tests need Python 3.10 or later")
    try:
        return None if download == "always" else find(minor)
    except MachineError as error:
        if download == "never":
            raise MachineError(f"{error}, or allow that with NOX_DOWNLOAD_PYTHON=auto") from None
        return None


def _candidates(minor: str) -> Iterator[str]:
    from python_discovery import get_interpreter

    # It tries rigrun's own Python, PATH and uv's store.
    if (found := get_interpreter(minor)) and found.executable:
        yield found.executable
    # It knows nothing of conda, nor of the versions in pyenv that are not active.
    for prefix in _pyenv_and_conda_prefixes():
        if os.access(python := prefix / f"bin/python{minor}", os.X_OK):
            yield str(python)


def _pyenv_and_conda_prefixes() -> Iterator[Path]:
    home, env = Path.home(), os.environ
    conda = [Path(env[key]) for key in ("CONDA_PREFIX", "MAMBA_ROOT_PREFIX") if env.get(key)]
    if executable := env.get("CONDA_EXE") or shutil.which("conda"):
        conda.append(Path(executable).resolve().parent.parent)
    conda += [
        home / root for root in (".conda", "miniconda3", "miniforge3", "anaconda3", "micromamba")
    ]
    pyenv = Path(env.get("PYENV_ROOT") or home / ".pyenv")
    for parent in (pyenv / "versions", *(root / "envs" for root in conda)):
        yield from sorted(parent.glob("*"), key=_newest_first)
    with suppress(OSError):
        conda += map(Path, (home / ".conda/environments.txt").read_text().splitlines())
    yield from conda


def _newest_first(prefix: Path) -> list[int]:
    return [-int(number) for number in re.findall(r"\d+", prefix.name)]
