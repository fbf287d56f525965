"""`rigrun init`: look at a repository, and write the files that put it under rigrun."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from rigrun.base import console, files, text
from rigrun.config.load import load
from rigrun.config.schema import Config
from rigrun.scaffold import jobs, layout, needs
from rigrun.scaffold.needs import Keys

_NOXFILE = "import rigrun.sessions\n\nrigrun.sessions.register()\n"
_TASKS = "import rigrun.tasks\n\nns = rigrun.tasks.collection()\n"

_INCLUDED = ".gitlab/rigrun.yml"
_REMARKS = {
    "pytest": "pytest's arguments",
    "cwd": "where pytest runs",
    "requires": "what nox installs beside pytest",
    "timeout": "for one test",
}


def init(root: Path, service: Literal["github", "gitlab"] | None) -> None:
    """Write what is not there yet, and say what to add to what is."""
    tests = list(layout.test_files(root))
    cwd = layout.working_folder(root, tests)
    suites = _suites(root, cwd, tests)
    if "rigrun" in needs.table(needs.pyproject_of(root), "tool"):
        # A new rigrun.toml would take precedence, and so hide the user's configuration.
        console.say("kept pyproject.toml, which has [tool.rigrun]")
        fresh = False
    else:
        fresh = _create(root / "rigrun.toml", _configuration(suites))
    _create(root / "noxfile.py", _NOXFILE, advice=_NOXFILE)
    package = root / "tasks" / "__init__.py"
    tasks = package if package.exists() else root / "tasks.py"
    _create(tasks, _TASKS, advice=_TASKS.replace("()", "(__name__)"))
    if service:
        _create_job(load(root), service)
    if fresh:
        _say_what_is_next(root, cwd, tests, suites)
    else:
        console.say("\nnext: rigrun ci.list")


def _say_what_is_next(root: Path, cwd: Path, tests: list[Path], suites: dict[str, Keys]) -> None:
    if not tests and "unit" in suites:
        console.say("note: no test_*.py was found; name your tests in rigrun.toml", "yellow")
    named = [cwd / name for name in layout.pytest_paths(cwd)] or [cwd]
    others = [test for test in tests if not any(map(test.is_relative_to, named))]
    if others:
        names = [str(test.relative_to(root)) for test in others]
        console.say(f"note: rigrun.toml leaves out {text.sample(names, 5)}", "yellow")
    if option := layout.device_option(cwd):
        console.say(
            f"note: conftest.py has the option {option}, so tests may stay on the CPU in a GPU's"
            f' cell; if it takes a name such as cuda, add "{option}={{device}}" to `pytest`',
            "yellow",
        )
    name = next(iter(suites))
    console.say("\nnext:")
    console.table(
        [
            ("  rigrun doctor", "check this machine"),
            (f"  rigrun run {name}", "run in the active environment"),
            (f"  nox -s {name}", "run in an environment that rigrun builds"),
        ]
    )


def _create_job(config: Config, service: Literal["github", "gitlab"]) -> None:
    name, job = jobs.render(service, config)
    path = Path(os.path.normpath(Path(config.root, name)))
    if service == "gitlab" and path.exists():  # GitLab has one file for all jobs.
        _create(path, "", advice=f"include:\n  - local: {_INCLUDED}")
        if "extends: .rigrun" in layout.text_of(path):
            return
        path = path.parent / _INCLUDED
    if _create(path, job) and not jobs.source_of_rigrun():
        console.say("note: set the CI variable RIGRUN_SOURCE to where pip finds rigrun", "yellow")


def _create(path: Path, content: str, *, advice: str = "") -> bool:
    """Whether the file was written. `advice` is what to add to one that is there already."""
    name = os.path.relpath(path)
    with files.writing(path), suppress(FileExistsError):
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
        console.say(f"wrote {name}")
        return True
    if advice and "rigrun" not in layout.text_of(path):
        console.say(f"kept {name}; to use rigrun there, add at its end:")
        console.say("\n".join(f"    {line}" for line in advice.splitlines() if line))
    else:
        console.say(f"kept {name}")
    return False


def _suites(root: Path, cwd: Path, tests: list[Path]) -> dict[str, Keys]:
    builds = sorted(path.parent.name for path in root.glob("*/CTestTestfile.cmake"))
    suites: dict[str, Keys] = {}
    if tests or not builds:
        suites["unit"] = {"pytest": layout.pytest_paths(cwd)}
        if cwd != root:
            suites["unit"]["cwd"] = os.path.relpath(cwd, root)
        project = cwd if layout.is_project(cwd) and not layout.is_project(root) else root
        suites["unit"] |= needs.keys(root, project, cwd, tests)
    if builds:
        suites["native"] = {"ctest": {"dir": builds[0]}}
    return suites


def _configuration(suites: dict[str, Keys]) -> str:
    tables = {f"[suites.{name}]": keys | {"timeout": "10m"} for name, keys in suites.items()}
    tables["[pipelines.check]  # invoke ci.check"] = {"suites": list(suites)}
    return "\n".join(
        f"{title}\n{''.join(map(_line, keys, keys.values()))}" for title, keys in tables.items()
    )


def _line(key: str, value: object) -> str:
    remark = f"  # {_REMARKS[key]}" if key in _REMARKS else ""
    return f"{key} = {_toml(value)}{remark}\n"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
