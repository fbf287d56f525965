# /// script
# dependencies = [
#   "filelock>=3.12",
#   "invoke>=3.0",
#   "junit-xml>=1.9",
#   "msgspec>=0.19",
#   "nox>=2025.5.1",
#   "packaging>=23",
#   "python-discovery>=1.9",
#   "rich>=13",
#   "tomli>=2; python_version < '3.11'",
#   "tomlkit>=0.13",
#   "uv>=0.12.1",
# ]
# ///
"""A session for every cell of every suite, and the project's own checks.

With the block above, nox installs what rigrun needs when it is started without it.
"""

import importlib
import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "src"))
importlib.import_module("rigrun.sessions").register()

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PYPROJECT = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, group: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PYPROJECT, group))


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff, and the source with mypy and import-linter."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the project's own tests, under plain pytest so that rigrun is not its own judge."""
    install(session, "test")
    session.run("pytest", "-n", "3", "--dist", "worksteal", *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Inject seeded faults into real runs, and check each against an oracle. `-- -h` has more."""
    session.install("-e", ".", "psutil", "pytest")
    session.run("python", "-m", "chaos", *session.posargs)


@nox.session(default=False)
def acceptance(session: nox.Session) -> None:
    """Run every bundled suite that one device can run, whole, and then the tests."""
    session.notify("tests", posargs=[])
    session.install("-e", ".")
    suites = [
        name
        for path in sorted(Path("suites").glob("*/suite.toml"))
        for name, suite in nox.project.load_toml(path)["suites"].items()
        if suite.get("device_count", 1) == 1
    ]
    session.run("rigrun", "run", ",".join(suites), *session.posargs)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Run rigrun beside its peers. docs/performance.md describes the rows."""
    links = os.environ.get("PIP_FIND_LINKS", "").split()
    peers = ("pytest", "pytest-xdist", "expecttest", "networkx", "numpy", "scipy", "setuptools")
    session.install("-e", ".", "detect-test-pollution", "obstore", "psutil", *peers)
    if "--interpreter" not in session.posargs:
        session.install("torch==2.13.0", *(f"--find-links={link}" for link in links))
    session.run("python", "benchmarks/compare.py", *session.posargs)
