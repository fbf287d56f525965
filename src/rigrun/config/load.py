"""Find the project's configuration, and lay it over the bundled suites and pipelines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rigrun.base import files, secrets, text
from rigrun.base.errors import UsageError, unknown
from rigrun.config import devices
from rigrun.config.decode import convert, dig, read_toml
from rigrun.config.defaults import with_defaults
from rigrun.config.history import anchored
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import PLACEHOLDER
from rigrun.config.schema import Config, Suite

# A name becomes a folder, a nox session and an invoke task, and is listed with commas.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_RESERVED_PIPELINES = ("list", "matrix")

_Table = dict[str, Any]


def load(start: Path | None = None) -> Config:
    """The configuration that applies in `start`, by default the working directory."""
    start = start or Path.cwd()
    path, table = _find(start) or (start / "rigrun.toml", {})
    _learn_devices(path, table)
    own = _parse(path, table, bundled=False)
    shipped = [*sorted(files.bundled().glob("suites/*/suite.toml"))]
    shipped.append(files.bundled() / "ci" / "pipelines.toml")
    layers = [*(_parse(file, read_toml(file), bundled=True) for file in shipped), own]
    suites = {name: suite for layer in layers for name, suite in layer.suites.items()}
    pipelines = {name: each for layer in layers for name, each in layer.pipelines.items()}
    mistakes = dict(own.mistakes)
    for name, pipeline in own.pipelines.items():
        if mistake := next(_mistakes_in(pipeline, suites), None):
            mistakes[name] = f"{path}: pipelines.{name}.{mistake}"
    sound = {name: each for name, each in pipelines.items() if name not in mistakes}
    secrets.learn(own.secrets)
    secrets.learn_within(own.secrets, own.suites)
    return replace(own, suites=suites, pipelines=sound, mistakes=mistakes)


def _mistakes_in(pipeline: Pipeline, suites: Mapping[str, Suite]) -> Iterator[str]:
    """Where a pipeline does not fit its suites. Each message starts with the key at fault."""
    for_tests = {"env": repr(pipeline.env)}
    for kind, parts in (("scopes", pipeline.scopes), ("variants", pipeline.variants)):
        for_tests |= {f"{kind}.{name}": repr((p.env, p.args)) for name, p in parts.items()}
    for name in map(str.strip, pipeline.all_suites):
        if name not in suites:
            yield f"suites: {unknown('suite', name, suites)}"
            continue
        for axis in [axis for axis in suites[name].matrix.axes if axis != "torch"]:
            if axis in pipeline.inputs:
                yield f"inputs.{axis}: suite {name} has an axis of this name; choose with --axis"
            for key in (k for k, v in for_tests.items() if axis in PLACEHOLDER.findall(v)):
                yield f"{key}: {{{axis}}} is filled only in the keys of suite {name}; move it there"


def pick(config: Config, names: Iterable[str]) -> list[Suite]:
    """The suites with exactly these names, each once."""
    chosen = dict.fromkeys(name.strip() for name in names)
    for name in chosen:
        if name not in config.suites:
            raise UsageError(unknown("suite", name, config.suites, which_suites(config)))
    return [config.suites[name] for name in chosen]


def which_suites(config: Config) -> str:
    """Advice for a user who has not named a suite that exists."""
    if own := [suite.name for suite in config.own_suites]:
        return f"this project has {text.sample(own)}, and `rigrun ci.list` shows all"
    return (
        "`rigrun init` writes this project's first suite, `rigrun pytest -- PATH` needs none,"
        " and `rigrun ci.list` shows the bundled ones"
    )


def _find(start: Path) -> tuple[Path, _Table] | None:
    if chosen := os.environ.get("RIGRUN_CONFIG"):
        return _read(Path(chosen).absolute())
    for folder in (start, *start.parents):
        for path in (folder / "rigrun.toml", folder / "pyproject.toml"):
            if path.is_file() and (found := _read(path)):
                return found
        if (folder / ".git").exists():
            break
    return None


def _read(path: Path) -> tuple[Path, _Table] | None:
    """None for a pyproject.toml that has nothing for rigrun."""
    table = read_toml(path)
    if path.name == "pyproject.toml":
        table = dig(table, "tool", "rigrun")
    return None if table is None else (path, convert(table, _Table, path, _prefix(path)))


def _learn_devices(path: Path, table: _Table) -> None:
    """`[devices]` is read first, since any other key may name one of its kinds."""
    tables = convert({"devices": table.get("devices", {})}, Config, path, _prefix(path)).devices
    for name in tables:
        if name in devices.BUILT_IN:
            raise UsageError(f"{path}: devices.{name}: {name} is built in; choose another name")
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UsageError(f"{path}: devices.{name}: use small letters, digits and _ in a name")
    devices.learn(tables, path.parent)


def _prefix(path: Path) -> str:
    return "tool.rigrun" if path.name == "pyproject.toml" else ""


def _parse(path: Path, table: _Table, *, bundled: bool) -> Config:
    def part(keys: object) -> Config:
        return convert(keys, Config, path, _prefix(path))

    keys = dict(table)
    if "defaults" in keys:
        part({"defaults": keys["defaults"]})  # Checked first, or a suite would be blamed.
        if isinstance(suites := keys.get("suites"), dict):
            keys["suites"] = {
                name: with_defaults(suite, keys["defaults"]) if isinstance(suite, dict) else suite
                for name, suite in suites.items()
            }
    # Each pipeline is read by itself, so that a mistake in one leaves the rest usable.
    written = keys.pop("pipelines") if isinstance(keys.get("pipelines"), dict) else {}
    config = part(keys)
    suites, pipelines, mistakes = {}, {}, {}
    for name, suite in config.suites.items():
        _check_name(path, "suites", name)
        if not suite.matrix.axes:  # Otherwise its paths are known only for each combination.
            suite = anchor(suite, path.parent)
        suites[name] = replace(suite, name=name, bundled=bundled, root=str(path.parent))
    for name in written:
        try:
            _check_name(path, "pipelines", name)
            pipeline = part({"pipelines": {name: written[name]}}).pipelines[name]
            pipelines[name] = replace(pipeline, name=name, bundled=bundled)
        except UsageError as error:
            mistakes[name] = str(error)
    root = str(path.parent)
    return replace(config, root=root, suites=suites, pipelines=pipelines, mistakes=mistakes)


def _check_name(path: Path, kind: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{path}: {kind}.{name}: use letters, digits, - and _ in a name")
    if kind == "pipelines" and name in _RESERVED_PIPELINES:
        raise UsageError(f"{path}: {kind}.{name}: ci.{name} is built in; rename it")


def anchor(suite: Suite, folder: Path) -> Suite:
    """Make the suite's own paths absolute. Its runner's arguments stay relative to `cwd`."""
    return replace(
        suite,
        cwd=os.path.normpath(folder / suite.cwd),
        exclude=tuple(str(folder / path) for path in suite.exclude),
        include=tuple(str(folder / path) for path in suite.include),
        lock=suite.lock and str(folder / suite.lock),
        known=suite.known and str(folder / suite.known),
        baseline=suite.baseline and str(folder / suite.baseline),
        history=anchored(suite.history, folder),
    )
