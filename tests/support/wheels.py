"""Tiny wheels that stand in for torch builds, and a project that uses them."""

import json
import os
import sys
import zipfile
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

from rigrun.config.flags import RunFlags
from rigrun.config.load import load
from rigrun.devices.inventory import Inventory
from rigrun.envs.choose import choose, prepare
from rigrun.process.site import Local

PYTHON = f"3.{sys.version_info.minor}"
SESSION = f"own-{PYTHON}"
SHOW = (
    "import json, os, sys, torch; abi = os.getenv('_GLIBCXX_USE_CXX11_ABI');"
    "json.dump([sys.prefix, torch.__version__, abi, sys.argv[1:]], open('seen', 'w'))"
)


def wheel(folder, version, abi=1, name="torch", needs=(), cuda=None):
    folder.mkdir(parents=True, exist_ok=True)
    tag = f"cp{PYTHON.replace('.', '')}-none-linux_{os.uname().machine}"
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        source = f"from .version import __version__\nclass _C: _GLIBCXX_USE_CXX11_ABI = {abi}"
        archive.writestr(f"{name}/__init__.py", source)
        archive.writestr(f"{name}/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}")
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {need}" for need in needs]
        archive.writestr(f"{info}/METADATA", "\n".join(fields))
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        archive.writestr(f"{info}/RECORD", "".join(f"{n},,\n" for n in archive.namelist()))
    return path


def index(folder, *builds):
    for build in builds:
        publish(folder, "torch", build[0], abi=(*build, 1)[1])
    return folder.as_uri()


def publish(folder, name, version, *needs, **facts):
    """Add a wheel to the index in `folder`, and return the index's URL."""
    page = wheel(folder / name, version, name=name, needs=needs, **facts).with_name("index.html")
    links = (
        f'<a href="{path.name}#sha256={sha256(path.read_bytes()).hexdigest()}">{path.name}</a>'
        for path in page.parent.glob("*.whl")
    )
    page.write_text("".join(links))
    return folder.as_uri()


def installed(prefix):
    """The packages of an environment, and their versions."""
    found = Path(prefix).glob("lib/*/site-packages/*.dist-info")
    return dict(path.stem.split("-") for path in found)


def configure(project, *keys):
    table = "\n".join([f"command = {json.dumps(['python', '-c', SHOW])}", "torch = true", *keys])
    project.write("rigrun.toml", f"[suites.own]\n{table}\n[suites.twin]\n{table}")


def nox(project, session, *posargs, **options):
    result = project.run("nox", "-s", session, "--", *posargs, **options)
    assert result.code == 0, result
    return result, *json.loads(project.read("seen"))


def build(project, managed="always", **flags):
    """What the session `own` does before its tests, in this process, which is much quicker.

    Returns the packages of its environment, and the notes.
    """
    with patch.dict(os.environ, project.env, clear=True):
        config, given = load(project.path), RunFlags(python=PYTHON, **flags)
        suite = config.suites["own"]
        chosen = choose(config, suite, given, Inventory("cpu"), Local(), managed)
        interpreter, notes = prepare(chosen, suite, given, "cpu")
    return installed(Path(interpreter.path).parents[1]), "\n".join(notes)


def with_sessions(project, tmp_path):
    """Give the project a noxfile, two suites, and an index that has three builds of torch."""
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    configure(project)
    project.env.pop("PIP_FIND_LINKS", None)
    project.env["UV_DEFAULT_INDEX"] = index(
        tmp_path / "default", ("2.5.1", 0), ("2.9.0",), ("2.9.1",)
    )
    project.env["UV_CACHE_DIR"] = str(tmp_path / "uv")
    return project
