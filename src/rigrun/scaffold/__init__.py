"""`rigrun init`: look at a repository, and write the three files that put it under rigrun."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rigrun.base import console, files, text
from rigrun.base.errors import UsageError
from rigrun.config.decode import read_toml

_NOXFILE = "import rigrun.sessions\n\nrigrun.sessions.register()\n"
_TASKS = "import rigrun.tasks\n\nns = rigrun.tasks.collection()\n"

_PYTEST_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_REQUIREMENTS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "requirements/{}.txt",
    "{}-requirements.txt",
    "{}/requirements.txt",
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_NOT_SOURCE = re.compile(r"\..*|build|dist|node_modules|third_party|site-packages|__pycache__")
_IMPORTS_TORCH = re.compile(r"^(import|from) torch\b", re.MULTILINE)
_NEEDS_TORCH = re.compile(r"""(^\s*|["'])torch\s*($|["'<>=~!;@\[])""", re.MULTILINE)
_MOST_FILES_READ = 200


def init(root: Path) -> None:
    """Write what is not there yet, and say what to add to what is."""
    pyproject = read_toml(path) if (path := root / "pyproject.toml").is_file() else {}
    suites = _suites(root, pyproject)
    if "rigrun" in _table(pyproject, "tool"):
        # A new rigrun.toml would take precedence, and so hide the user's configuration.
        console.say("kept pyproject.toml, which has [tool.rigrun]")
        fresh = False
    else:
        fresh = _create(root / "rigrun.toml", _configuration(suites))
    _create(root / "noxfile.py", _NOXFILE, advice=_NOXFILE)
    package = root / "tasks" / "__init__.py"
    tasks = package if package.exists() else root / "tasks.py"
    _create(tasks, _TASKS, advice=_TASKS.replace("()", "(__name__)"))
    if not fresh:
        console.say("\nnext: rigrun ci.list")
        return
    if not any(_test_files(root)) and "unit" in suites:
        console.say("note: no test_*.py was found; name your tests in rigrun.toml", "yellow")
    named = _pytest_paths(root)
    found = (path.relative_to(root) for path in _test_files(root))
    if named and (others := [str(path) for path in found if path.parts[0] not in named]):
        console.say(f"note: rigrun.toml leaves out {text.sample(others, 5)}", "yellow")
    name = next(iter(suites))
    console.say("\nnext:")
    console.table(
        [
            ("  rigrun doctor", "check this machine"),
            (f"  rigrun run {name}", "run in the active environment"),
            (f"  nox -s {name}", "run in an environment that rigrun builds"),
        ]
    )


def _create(path: Path, content: str, *, advice: str = "") -> bool:
    name = os.path.relpath(path)
    with files.writing(path), suppress(FileExistsError):
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
        console.say(f"wrote {name}")
        return True
    if advice and "rigrun" not in _text(path):
        console.say(f"kept {name}; to use rigrun there, add at its end:")
        console.say("\n".join(f"    {line}" for line in advice.splitlines() if line))
    else:
        console.say(f"kept {name}")
    return False


def _suites(root: Path, pyproject: dict[str, Any]) -> dict[str, list[str]]:
    """The lines of each suite's table."""
    tests = list(islice(_test_files(root), _MOST_FILES_READ))
    builds = sorted(path.parent.name for path in root.glob("*/CTestTestfile.cmake"))
    suites = {}
    if tests or not builds:
        suites["unit"] = [f"pytest = {_toml(_pytest_paths(root))}"]
        listed = _requirement_files(root)
        declared = (root / name for name in ("pyproject.toml", "setup.py", "setup.cfg", *listed))
        if any(_NEEDS_TORCH.search(_text(path)) for path in declared) or any(
            _IMPORTS_TORCH.search(_text(path)) for path in tests
        ):
            suites["unit"].append("torch = true")
        requires = [*_project(root, pyproject), *(f"-r {name}" for name in listed)]
        suites["unit"].append(f"requires = {_toml(requires)}  # what nox installs beside pytest")
    if builds:
        suites["native"] = [f"ctest = {{ dir = {_toml(builds[0])} }}"]
    return suites


def _configuration(suites: dict[str, list[str]]) -> str:
    tables = [
        [f"[suites.{name}]", *lines, 'timeout = "10m"  # for one test']
        for name, lines in suites.items()
    ]
    tables.append(["[pipelines.check]  # invoke ci.check", f"suites = {_toml(list(suites))}"])
    return "\n\n".join("\n".join(table) for table in tables) + "\n"


def _test_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        if {"pyvenv.cfg", "conda-meta"}.isdisjoint([*names, *inner]):
            inner[:] = sorted(name for name in inner if not _NOT_SOURCE.fullmatch(name))
            yield from (Path(folder, name) for name in names if _TEST_FILE.fullmatch(name))
        else:  # an environment, whose tests are not the project's
            inner.clear()


def _pytest_paths(root: Path) -> list[str]:
    """The folders to give pytest. Given none, it uses `testpaths` or searches the repository."""
    if any(re.search(r"^\s*testpaths\s*=", _text(root / name), re.M) for name in _PYTEST_FILES):
        return []
    return [name for name in ("tests", "test") if any(_test_files(root / name))]


def _project(root: Path, pyproject: dict[str, Any]) -> list[str]:
    """The project itself, if it can be installed, and what it declares for its tests."""
    extras = _table(_table(pyproject, "project"), "optional-dependencies")
    extra = next((f"[{name}]" for name in _TEST_GROUPS if name in extras), "")
    installable = (root / "setup.py").exists() or {"project", "build-system"} & pyproject.keys()
    project = [f".{extra}"] if installable else []
    return project + _test_group(_table(pyproject, "dependency-groups"))


def _test_group(groups: dict[str, Any]) -> list[str]:
    """The requirements in the dependency group that is for tests, if there is one."""
    import dependency_groups

    name = next((name for name in _TEST_GROUPS if name in groups), None)
    try:
        return list(dependency_groups.resolve(groups, name)) if name else []
    except (LookupError, TypeError, ValueError) as error:
        why = text.first_line(str(error))
        console.say(f"note: left out pyproject.toml's dependency group {name}: {why}", "yellow")
        return []


def _requirement_files(root: Path) -> list[str]:
    for_tests = (shape.format(group) for group in _TEST_GROUPS for shape in _REQUIREMENTS)
    names = ("requirements.txt", next((name for name in for_tests if (root / name).is_file()), ""))
    return [name for name in names if (root / name).is_file()]


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := parent.get(key), dict) else {}


def _text(path: Path) -> str:
    """A file's text. One that is missing or unreadable counts as empty."""
    try:
        return files.read_text(path)
    except UsageError:
        return ""


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
