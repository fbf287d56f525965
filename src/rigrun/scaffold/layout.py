"""Where a repository keeps its tests, and from which folder it runs them."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.envs.project import Project

_PYTEST_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_TEST_FOLDERS = ("tests", "test")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_NOT_SOURCE = re.compile(r"\..*|build|dist|node_modules|third_party|site-packages|__pycache__")

_SCRIPTS = (".github/workflows/*.y*ml", ".gitlab-ci.yml", "Makefile", "tox.ini")
# What starts a step of a workflow, a job of GitLab's, a target of make's or a section of tox's.
_NEXT_STEP = re.compile(r"^(?=\s*- (?:name|run|uses|id|if):|[\w.-]+:|\[)", re.MULTILINE)
_RUNS_PYTEST = re.compile(r"^(?!.*\binstall\b|\s*#|\s*-?\s*name:).*\bpytest\b(?!-)", re.MULTILINE)
_CHANGES_FOLDER = re.compile(
    r"""(?:working-directory:|change_?dir\s*=|\bcd)\s*["']?(?:\{toxinidir\}/)?([\w./-]+)"""
)
_DEFAULT_FOLDER = re.compile(
    r"""\brun:\s*\n(?:\s+shell:.*\n)?\s+working-directory:\s*["']?([\w./-]+)"""
)
_DEVICE_OPTION = re.compile(r"""\baddoption\(\s*["'](--(?:[\w-]+[-_])?devices?)["']""")


def test_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        if {"pyvenv.cfg", "conda-meta"}.isdisjoint([*names, *inner]):
            inner[:] = sorted(name for name in inner if not _NOT_SOURCE.fullmatch(name))
            yield from (Path(folder, name) for name in names if _TEST_FILE.fullmatch(name))
        else:  # an environment, whose tests are not the project's
            inner.clear()


def working_folder(root: Path, tests: Sequence[Path]) -> Path:
    """Where the project's own scripts run pytest, else where its files suggest."""

    def has_most(folder: Path) -> bool:
        return 2 * sum(test.is_relative_to(folder) for test in tests) > len(tests)

    scripted = Counter(filter(has_most, _folders_in_scripts(root)))
    if scripted:
        return scripted.most_common(1)[0][0]
    inner = sorted(folder for folder in root.iterdir() if has_most(folder))
    suggested = (folder for folder in inner if _stands_alone(folder, root, tests))
    return next(suggested, root)


def _folders_in_scripts(root: Path) -> Iterator[Path]:
    """One for each step that runs pytest."""
    for path in (path for pattern in _SCRIPTS for path in sorted(root.glob(pattern))):
        script = text_of(path)
        for step in filter(_RUNS_PYTEST.search, _NEXT_STEP.split(script)):
            found = _CHANGES_FOLDER.search(step) or _DEFAULT_FOLDER.search(script)
            folder = Path(os.path.normpath(root / (found[1] if found else ".")))
            if folder.is_relative_to(root):
                yield folder


def _stands_alone(folder: Path, root: Path, tests: Sequence[Path]) -> bool:
    """Whether it has pytest's settings or the project, or holds packages that tests import."""
    if _configures_pytest(folder) or (is_project(folder) and not is_project(root)):
        return True
    if folder.name not in _TEST_FOLDERS or (folder / "__init__.py").exists():
        return False
    inside = [test for test in tests if test.is_relative_to(folder)]
    packages = {test.relative_to(folder).parts[0] for test in inside}
    if not all((folder / name / "__init__.py").exists() for name in packages):
        return False
    imports = re.compile(rf"^(from|import) ({'|'.join(map(re.escape, packages))})\b", re.MULTILINE)
    return any(imports.search(text_of(test)) for test in inside)


def is_project(folder: Path) -> bool:
    return Project(folder).exists


def _configures_pytest(folder: Path) -> bool:
    section = re.compile(r"^\[(tool[.:])?pytest\b", re.MULTILINE)
    return any(section.search(text_of(folder / name)) for name in _PYTEST_FILES)


def pytest_paths(cwd: Path) -> list[str]:
    """The folders to give pytest. Given none, it uses `testpaths` or searches `cwd`."""
    if any(re.search(r"^\s*testpaths\s*=", text_of(cwd / name), re.M) for name in _PYTEST_FILES):
        return []
    return [name for name in _TEST_FOLDERS if any(test_files(cwd / name))]


def device_option(cwd: Path) -> str:
    """The project's own pytest option for the device, such as `--device`, or ""."""
    conftests = (text_of(cwd / folder / "conftest.py") for folder in (".", *_TEST_FOLDERS))
    found = _DEVICE_OPTION.search("\n".join(conftests))
    return found[1] if found else ""


def text_of(path: Path) -> str:
    """A file's text. One that is missing or unreadable counts as empty."""
    try:
        return files.read_text(path)
    except UsageError:
        return ""
