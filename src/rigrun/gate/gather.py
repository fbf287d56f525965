"""Gate reports that lie on disk: find them, count each once, and put shards together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import files, text
from rigrun.base.errors import UsageError
from rigrun.gate.judge import Policy, judge
from rigrun.gate.summary import Report, combine
from rigrun.model.events import Case, Header, Note, Problem, Run, Selected
from rigrun.results import journal, junit_in


def gate(pattern: str, policy: Policy, foreign: Header, out: Path | None = None) -> Report:
    """Judge a file, a folder or a glob.

    `foreign` stands for the cell that other tools' files came from, and has the limits on counts.
    `out` is where the caller will write the merged report.
    """
    runs = list(find(pattern, out))
    if not runs:
        runs = [Run(foreign, problems=[Problem(f"no report found at {pattern}")])]
    commands = [run for run in runs if run.header.runner == "command"]
    others = [r for r in runs if not (r.header.run or any(_holds(c, r) for c in commands))]
    runs = join_shards([run for run in runs if run.header.run])
    if others:
        runs.append(_join(replace(foreign, min_tests=0, max_skipped=None), others))
    reports = [judge(run, policy) for run in runs]
    whole = reports[0] if len(reports) == 1 else combine(foreign.cell, reports)

    summary, counts = whole.summary, whole.summary.counts
    executed = counts.total - counts.skipped - len(summary.missing)
    if 0 < executed < foreign.min_tests:
        ran = text.plural(executed, "test")
        summary.problems.append(Problem(f"only {ran} ran, and --min-tests is {foreign.min_tests}"))
        summary.decide()
    return whole


def _holds(command: Run, other: Run) -> bool:
    """Whether `other` is the report that a command left in its cell's folder."""
    beside = Path(command.folder).resolve() in Path(other.header.cell).resolve().parents
    theirs = {case.key for case in other.cases}
    return beside and bool(theirs) and theirs <= {case.key for case in command.cases}


def find(pattern: str, out: Path | None = None) -> Iterator[Run]:
    """Each run once, although a pipeline's merged report repeats those of its cells."""
    seen = set()
    paths = _paths(pattern)
    for path, named in paths:
        if out and path.resolve() == (out / "junit.xml").resolve():
            if len(paths) > 1 and journal.has_summary(out) and not (out / journal.NAME).exists():
                continue  # the last merged report
            raise UsageError(f"--out would overwrite {path}, which is being judged")
        is_journal = path.name == journal.NAME
        for run in [journal.read(path)] if is_journal else junit_in.read(path, must_be_junit=named):
            if not run.header.run or run.header.run not in seen:
                seen.add(run.header.run)
                yield run


def _paths(pattern: str) -> list[tuple[Path, bool]]:
    """Files, deepest first, and whether each was named outright rather than found in a folder."""
    found: dict[Path, tuple[Path, bool]] = {}
    for match in files.expand(pattern, Path()):
        if not match.is_dir():
            found[match.resolve()] = match, True
            continue
        # The journal speaks for a run that was killed before it wrote its report.
        journals = (p for p in match.rglob(journal.NAME) if not p.with_name("junit.xml").exists())
        for path in (*match.rglob("*.[xX][mM][lL]"), *journals):
            if path.is_file():
                found.setdefault(path.resolve(), (path, False))
    return sorted(found.values(), key=lambda entry: (-len(entry[0].parts), entry[0]))


def join_shards(runs: Sequence[Run]) -> list[Run]:
    """Make one run of each cell's shards. It has a problem unless they add up to the whole."""
    # A shard that found no device or interpreter could not learn its cell's full name.
    named = {r.header.suite: r.header.cell for r in runs if r.header.shard and r.header.interpreter}
    cells: dict[str, list[Run]] = {}
    for run in runs:
        header = run.header
        cell = header.cell if header.interpreter else named.get(header.suite, header.cell)
        cells.setdefault(cell if header.shard else header.run, []).append(run)
    return [_whole(parts) if parts[0].header.shard else parts[0] for parts in cells.values()]


def _whole(shards: Sequence[Run]) -> Run:
    lead = max(shards, key=lambda shard: bool(shard.selected.digest))
    first = lead.header
    # It keeps a shard's id, so that `find` drops a copy of it that lies beside the shards.
    run = _join(replace(first, shard=None), shards)
    run.seconds = max(shard.seconds for shard in shards)
    # Each shard saw the same exclusions, and the same files that could not be collected.
    partial = any(shard.selected.partial for shard in shards)
    run.selected = replace(lead.selected, digest="", partial=partial, elsewhere=0)
    owners = {c.id: n for n, shard in enumerate(shards) for c in shard.cases if c.bad}
    copies = (c.bad and owners[c.id] != n for n, shard in enumerate(shards) for c in shard.cases)
    run.cases = [case for case, copy in zip(run.cases, copies, strict=True) if not copy]
    numbers = [shard.header.shard for shard in shards if shard.header.shard]
    count = max(count for _, count in numbers)
    for index in range(1, count + 1):
        if (times := numbers.count((index, count))) != 1:
            what = f"is there {times} times" if times else "is missing"
            run.problems.append(Problem(f"shard {index}/{count} {what}"))
    if len({shard.selected.digest for shard in shards if shard.selected.digest}) > 1:
        why = "give each the same tests, shard count and durations file"
        run.problems.append(Problem(f"the shards divided the tests differently; {why}"))
    return run


def _join(header: Header, runs: Sequence[Run]) -> Run:
    notes: dict[Note, None] = dict.fromkeys(note for run in runs for note in run.notes)
    return Run(
        header,
        Selected(),
        [case for run in runs for case in _with_full_log_paths(run)],
        list(notes),
        list(dict.fromkeys(problem for run in runs for problem in run.problems)),
        sum(run.seconds for run in runs),
        excused={test: reason for run in runs for test, reason in run.excused.items()},
        regressions=[regression for run in runs for regression in run.regressions],
    )


def _with_full_log_paths(run: Run) -> Iterator[Case]:
    for case in run.cases:
        logs = tuple(str(Path(run.folder, log).absolute()) for log in case.logs)
        yield replace(case, logs=logs) if logs else case
