"""The text of `rigrun --help` and `rigrun TASK --help`."""

import inspect
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from invoke import Collection

from rigrun.config.flags import options
from rigrun.config.schema import Config
from rigrun.tasks.ci import task_name
from rigrun.tasks.define import AnyTask
from rigrun.tasks.flag_values import value_name

_Rows = Sequence[tuple[str, str]]
_WIDEST_NAME = 28


def overview(config: Config, tasks: Collection) -> str:
    """The project's suites and pipelines come first. If it has any, the bundled ones get a line."""
    rows = {name: _summary(tasks[name]) for name in tasks.task_names}
    own = [(f"run {s.name}", s.description or f"A {s.runner} suite.") for s in config.own_suites]
    bundled: list[tuple[str, str]] = []
    for pipeline in config.pipelines.values():
        if (name := task_name(pipeline.name)) in rows:
            (bundled if pipeline.bundled else own).append((name, rows.pop(name)))
    own += [(task_name(name), "Cannot run. ci.list says why.") for name in config.mistakes]
    if own:
        sections = {"This project": own, "Tasks": list(rows.items())}
        advice = "The bundled suites and pipelines work here too. ci.list shows them."
    else:
        sections = {"Tasks": list(rows.items()), "Bundled pipelines": bundled}
        advice = "To begin, try `rigrun pytest -- PATH`. `rigrun init` writes a configuration."
    usage = ["Usage: rigrun TASK [FLAGS] [-- RUNNER_ARGS]", "       rigrun TASK --help"]
    return "\n".join([*usage, *_sections(sections), "", advice])


def of_task(name: str, task: AnyTask) -> str:
    groups: dict[str, list[tuple[str, str]]] = {"Arguments": []}
    heading = "Flags"
    for option in options(task.kind):
        heading = option.heading or heading
        value = value_name(option)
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
