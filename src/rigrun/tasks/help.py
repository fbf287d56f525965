"""The text of `rigrun --help` and `rigrun TASK --help`."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from invoke import Collection
from msgspec import inspect as types

from rigrun.config.flags import Option, RunFlags, options
from rigrun.config.schema import Config
from rigrun.config.values import Duration
from rigrun.tasks.ci import task_name
from rigrun.tasks.define import AnyTask

_Rows = Sequence[tuple[str, str]]
_WIDEST_NAME = 28


def overview(config: Config, tasks: Collection) -> str:
    """The project's own suites and pipelines come first. If it has any, the bundled are a line."""
    rows = {name: _summary(tasks[name]) for name in tasks.task_names}
    own = [name for name, line in config.pipelines.items() if not line.bundled]
    bundled = [task_name(name) for name, line in config.pipelines.items() if line.bundled]
    mine = [(f"run {s.name}", s.description or f"A {s.runner} suite.") for s in config.own_suites]
    mine += [(name, rows.pop(name)) for name in map(task_name, own) if name in rows]
    mine += [(task_name(name), "Cannot run. ci.list says why.") for name in config.mistakes]
    theirs = [(name, rows.pop(name)) for name in bundled if name in rows]
    sections = {"This project": mine, "Tasks": list(rows.items())}
    lines = ["Usage: rigrun TASK [FLAGS] [-- RUNNER_ARGS]", "       rigrun TASK --help"]
    lines += _sections(sections if mine else sections | {"Bundled pipelines": theirs})
    if mine:
        lines += ["", "The bundled suites and pipelines work here too. ci.list shows them."]
    return "\n".join(lines)


def of_task(name: str, task: AnyTask) -> str:
    groups: dict[str, list[tuple[str, str]]] = {"Arguments": []}
    heading, usual = "Flags", {option.name: option.value for option in options(RunFlags)}
    for option in options(task.kind):
        heading = option.heading or heading
        value = option.value or usual.get(option.name) or _value(option)
        if option.name in task.positional:
            groups["Arguments"].append((value, option.help))
        else:
            spelt = option.flag if option.switch else f"{option.flag}={value}"
            groups.setdefault(heading, []).append((spelt, option.help))
    # What is particular to this task comes before what every run has.
    first = {
        title: groups.pop(title, []) for title in ("Arguments", "Debugging", "Inputs", "Pipeline")
    }
    usage = ["Usage: rigrun", name, *(value for value, _ in first["Arguments"])]
    if any(groups.values()):
        usage.append("[FLAGS]")
    lines = [" ".join(usage), "", inspect.getdoc(task) or ""]
    return "\n".join([*lines, *_sections(first | groups)])


def _summary(task: AnyTask) -> str:
    return (inspect.getdoc(task) or "").partition("\n")[0]


def _sections(sections: Mapping[str, _Rows]) -> Iterator[str]:
    lengths = [len(name) for rows in sections.values() for name, _ in rows]
    indent = " " * (4 + max((n for n in lengths if n <= _WIDEST_NAME), default=0))
    width = max(shutil.get_terminal_size((100, 24)).columns, len(indent) + 30)
    for title, rows in sections.items():
        if rows:
            yield f"\n{title}:"
        for name, words in rows:
            start = f"  {name}  ".ljust(len(indent))
            if len(start) > len(indent):
                yield start.rstrip()
                start = indent
            yield textwrap.fill(
                words, width, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
            )


def _value(option: Option) -> str:
    """For a flag whose help does not name its value: by its type, else by its last word."""
    by_type = "|".join(_forms(types.type_info(option.type)))
    return by_type or option.name.rstrip("_").rpartition("_")[2].upper()


def _forms(kind: types.Type) -> Iterable[str]:
    match kind:
        case types.Metadata(extra={"choices": choices}):
            return map(str, choices())
        case types.Metadata(type=inner):
            return _forms(inner)
        case types.UnionType(types=members):
            return [form for member in members for form in _forms(member)]
        case types.LiteralType(values=values):
            return map(str, values)
        case types.IntType() | types.FloatType():
            return ["N"]
        case types.CustomType(cls=cls) if cls is Duration:
            return ["DURATION"]
    return []
