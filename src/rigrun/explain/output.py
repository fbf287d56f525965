"""Write explanations into an output folder, and show them on the terminal and to the CI service."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import console, text
from rigrun.explain.folder import Recorded
from rigrun.model.explanation import Explanation
from rigrun.report import buildkite, github, html, markup, terminal
from rigrun.results import explained


def write(
    out: Path, cells: Sequence[Recorded], new: Sequence[Explanation], *, keep_earlier: bool
) -> None:
    """explained.json, the folder's page, and the page of each cell that has a new explanation."""
    runs = {cell.run.header.run: Path(cell.run.folder) for cell in cells}
    earlier = [each for each in explained.read(out) if keep_earlier and each.run in runs]
    everything = merged(earlier, new)
    explained.write(everything, out)
    html.explain(out, everything)
    for run in {each.run for each in new if runs[each.run] != out}:
        html.explain(runs[run], [each for each in everything if each.run == run])


def show(out: Path, cells: Sequence[Recorded], new: Sequence[Explanation], seconds: float) -> None:
    if not new:
        console.say(f"{out}: no test has newly failed, so there is nothing to explain")
        return
    terminal.show_explanations(new)
    github.summarise(markup.explanation_blocks(new))
    shards = [cells[0].run.header.shard]
    buildkite.annotate(markup.explanation_blocks(new), "info", "explain", out.name, shards)
    console.say(f"\nexplanations: {out / explained.NAME}")
    console.say(f"{terminal.causes_line(new)} in {text.duration(seconds)}", "bold")


def merged(earlier: Sequence[Explanation], new: Sequence[Explanation]) -> list[Explanation]:
    """Each test is named once: by its own last explanation, or else among the `alike` of one."""
    latest = {(each.run, each.test): each for each in earlier}
    for each in new:
        before = latest.get((each.run, each.test), each)
        latest[each.run, each.test] = replace(each, alike=(*each.alike, *before.alike))
    named, result = set(latest), []
    for each in latest.values():
        alike = tuple(test for test in dict.fromkeys(each.alike) if (each.run, test) not in named)
        named.update((each.run, test) for test in alike)
        result.append(replace(each, alike=alike))
    return result
