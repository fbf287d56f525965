"""Put the shards of a cell together, and check that they add up to the whole."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rigrun.model.case import Case
from rigrun.model.events import Described, Header
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.model.span import Span


def join(runs: Sequence[Run], cause: Problem | None) -> list[Run]:
    """One run for each cell. `cause`, such as a failed set-up, would explain a missing shard."""
    # A shard that found no device or interpreter could not learn its cell's full name.
    named = {r.header.label: r.header.cell for r in runs if r.header.shard and r.header.interpreter}
    cells: dict[str, list[Run]] = {}
    for run in runs:
        header = run.header
        cell = header.cell if header.interpreter else named.get(header.label, header.cell)
        cells.setdefault(cell if header.shard else header.run, []).append(run)
    return [_whole(parts, cause) if parts[0].header.shard else parts[0] for parts in cells.values()]


def _whole(shards: Sequence[Run], cause: Problem | None) -> Run:
    lead = max(shards, key=lambda shard: bool(shard.selected.digest))
    # It keeps a shard's id, so that a copy of it which lies beside the shards is not counted.
    run = concatenate(replace(lead.header, shard=None), [*map(_numbered, shards)])
    # Every shard has a case for each file that could not be collected. One of them is kept.
    owners = {c.id: n for n, shard in enumerate(shards) for c in shard.cases if _is_common(c)}
    copies = (_is_common(c) and owners[c.id] != n for n, s in enumerate(shards) for c in s.cases)
    partial = any(shard.selected.partial for shard in shards)
    return replace(
        run,
        selected=replace(lead.selected, digest="", partial=partial, elsewhere=0),
        cases=[case for case, copy in zip(run.cases, copies, strict=True) if not copy],
        problems=[*run.problems, *_gaps(shards, cause or Problem(""))],
        seconds=max(shard.seconds for shard in shards),
    )


def _numbered(shard: Run) -> Run:
    """The shard with its number on all that has a time, since each has workers of its own."""
    index = shard.header.shard[0] if shard.header.shard else 0
    whole = Span("shard", shard.header.host, shard.header.started, shard.seconds)
    return replace(
        shard,
        cases=[replace(case, shard=index) for case in shard.cases],
        attempts=[replace(case, shard=index) for case in shard.attempts],
        spans=[replace(span, shard=index) for span in (whole, *shard.spans)],
    )


def _is_common(case: Case) -> bool:
    return case.uncollected or case.fault == "not-run" or case.phase == "exit"


def _gaps(shards: Sequence[Run], cause: Problem) -> Iterator[Problem]:
    numbers = [shard.header.shard for shard in shards if shard.header.shard]
    count = max(count for _, count in numbers)
    for index in range(1, count + 1):
        if not (times := numbers.count((index, count))):
            yield cause.causing(f"shard {index}/{count} is missing")
        elif times > 1:
            yield Problem(f"shard {index}/{count} is there {times} times")
    if len({shard.selected.digest for shard in shards if shard.selected.digest}) > 1:
        why = "give each the same tests, shard count and durations file"
        yield Problem(f"the shards divided the tests differently; {why}")


def concatenate(header: Header, runs: Sequence[Run]) -> Run:
    judged = all(run.regressions is not None for run in runs)
    regressions = [regression for run in runs for regression in run.regressions or ()]
    runs = [run.with_logs(run.locate) for run in runs]
    # Shards that met the same problem differ only in their logs.
    problems = {(each.text, each.kind): each for run in runs for each in run.problems}
    return Run(
        header,
        cases=[case for run in runs for case in run.cases],
        attempts=[case for run in runs for case in run.attempts],
        spans=[span for run in runs for span in run.spans],
        linked=[path for run in runs for path in run.linked],
        described=Described(hash_seed=runs[0].described.hash_seed),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        problems=list(problems.values()),
        seconds=sum(run.seconds for run in runs),
        regressions=regressions if judged or regressions else None,
    )
