"""What a project says that its tests need. Its files are read, and none of them is run."""

import ast
import configparser
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rigrun.config.decode import dig, read_toml
from rigrun.envs.project import PROJECT_FILES
from rigrun.scaffold.layout import text_of

Keys = dict[str, object]

_FOR_TESTS = ("test", "tests", "testing", "dev", "devel", "develop")
"""What extras, groups and requirement files for tests are called, the likeliest first."""
_FOR_ALL = ("", "base", "common", "core", "main", "runtime", "prod")
"""What the file with the project's own requirements is called, beside "requirements"."""
_LOCKS = ("uv.lock", *(f"pylock.{name}.toml" for name in _FOR_TESTS), "pylock.toml")
_IMPORTS_TORCH = re.compile(r"^(import|from) torch\b", re.MULTILINE)
_NEEDS_TORCH = re.compile(r"""(^\s*|["'])torch\s*($|["'<>=~!;@\[])""", re.MULTILINE)
_MOST_FILES_READ = 200


def keys(root: Path, project: Path, cwd: Path, tests: Sequence[Path]) -> Keys:
    """A suite's keys. `project` has the project's own files, and the tests run in `cwd`."""
    pyproject = pyproject_of(project)
    installable = (project / "setup.py").exists() or {"project", "build-system"} & pyproject.keys()
    extra = _likeliest({*_extras(project, pyproject)})
    group = _likeliest(table(pyproject, "dependency-groups"))
    lock = next((project / name for name in _LOCKS if (project / name).is_file()), None)
    own, for_tests = _requirement_files(project)
    if lock:  # It has the project's own requirements, and the tests' if the project names them.
        own = None
        if extra or group:
            for_tests = None
    listed = [path for path in (own, for_tests) if path]
    declared = [*(project / name for name in PROJECT_FILES), *project.glob("requirements/*.txt")]

    found: Keys = {}
    if any(_NEEDS_TORCH.search(text_of(path)) for path in (*declared, *listed)) or any(
        _IMPORTS_TORCH.search(text_of(path)) for path in tests[:_MOST_FILES_READ]
    ):
        found["torch"] = True
    requires = [f"-r {os.path.relpath(path, cwd)}" for path in listed]
    if lock:
        found["lock"] = os.path.relpath(lock, root)
    if lock and lock.name == "uv.lock":  # It has the project, and knows its extras.
        if extra:
            found["extras"] = [extra]
    elif installable:
        requires.insert(0, os.path.relpath(project, cwd) + (f"[{extra}]" if extra else ""))
    if group:
        found["groups"] = [group]
    return found | {"requires": requires}


def _likeliest(names: Collection[str]) -> str | None:
    return next((name for name in _FOR_TESTS if name in names), None)


def _extras(project: Path, pyproject: dict[str, Any]) -> Iterator[str]:
    yield from table(pyproject, "project", "optional-dependencies")
    yield from table(pyproject, "tool", "setuptools", "dynamic", "optional-dependencies")
    yield from table(pyproject, "tool", "poetry", "extras")
    with suppress(configparser.Error):
        (parser := configparser.RawConfigParser()).read_string(text_of(project / "setup.cfg"))
        yield from parser.options("options.extras_require")
    with suppress(SyntaxError, ValueError):
        yield from _extras_in(ast.parse(text_of(project / "setup.py")))


def _extras_in(setup: ast.Module) -> Iterator[str]:
    """The keys of `extras_require`: where it is written out, or put together in a variable."""
    nodes = list(ast.walk(setup))
    given = [value for name, value in _named_values(nodes) if name == "extras_require"]
    variables = {"extras_require", *(value.id for value in given if isinstance(value, ast.Name))}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if name in variables:
                given.append(value)
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value) if name in variables:
                given.append(value)
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) if name in variables:
                yield key
    for value in given:
        yield from (name for name, _ in _named_values([value]))


def _named_values(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """The items of the dictionaries among these nodes, and the keyword arguments of the calls."""
    for node in nodes:
        match node:
            case ast.Dict(names, values):
                pairs = zip(names, values, strict=True)
                yield from ((str(k.value), v) for k, v in pairs if isinstance(k, ast.Constant))
            case ast.Call(keywords=keywords):
                yield from ((keyword.arg, keyword.value) for keyword in keywords if keyword.arg)


def _requirement_files(project: Path) -> tuple[Path | None, Path | None]:
    """The project's own, and the one for its tests, such as `requirements/_tests.txt`."""
    by_purpose: dict[str, Path] = {}
    for pattern in ("*requirements*.txt", "requirements/*.txt", "*/requirements*.txt"):
        for path in sorted(project.glob(pattern)):
            words = re.findall(r"[a-z0-9]+", str(path.relative_to(project).with_suffix("")).lower())
            purpose = "-".join(dict.fromkeys(word for word in words if word != "requirements"))
            by_purpose.setdefault(purpose, path)
    own, for_tests = (
        next((by_purpose[name] for name in names if name in by_purpose), None)
        for names in (_FOR_ALL, _FOR_TESTS)
    )
    return own, for_tests


def pyproject_of(folder: Path) -> dict[str, Any]:
    """Empty if the folder has no pyproject.toml."""
    path = folder / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def table(parent: dict[str, Any], *path: str) -> dict[str, Any]:
    """The table at this path, or an empty one."""
    return found if isinstance(found := dig(parent, *path), dict) else {}
