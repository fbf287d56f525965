"""`report.gate` and `report.diff`."""

from pathlib import Path
from typing import Annotated

from rigrun.config.devices import DeviceKind
from rigrun.config.values import Abi, Count, PythonVersion, Record, about
from rigrun.tasks.define import task


class GateFlags(Record, frozen=True):
    """The command line of `report.gate`."""

    path: Annotated[str, about("A JUnit file, a folder or a quoted glob.")]
    expect: Annotated[
        str | None, about("The jobs that must have reported: ci.matrix's output.", "JSON|FILE")
    ] = None
    known: Annotated[str | None, about("A file of known failures.", "FILE")] = None
    min_tests: Annotated[Count, about("Fail if fewer tests were executed.")] = 0
    baseline: Annotated[str | None, about("The file of metric baselines.", "FILE")] = None
    out: Annotated[str | None, about("Write the merged reports to this folder.", "FOLDER")] = None
    device: Annotated[DeviceKind | None, about("The device of other tools' reports.")] = None
    python: Annotated[PythonVersion | None, about("The Python of other tools' reports.")] = None
    abi: Annotated[Abi | None, about("The C++ ABI of other tools' reports.")] = None


@task(GateFlags, positional=["path"])
def gate(flags: GateFlags) -> int:
    """Judge anyone's JUnit files: new, known, fixed, flaky and missing tests."""
    from rigrun.gate import baselines, expected, gather, known
    from rigrun.gate.policy import Policy
    from rigrun.model.events import Header
    from rigrun.report import ending
    from rigrun.results import journal

    policy = Policy(
        known.load(flags.known) if flags.known else None,
        # Without the file, a run keeps the regressions that it was judged with.
        baselines.load(flags.baseline)
        if flags.baseline and Path(flags.baseline).exists()
        else None,
    )
    foreign = Header(
        flags.path,
        device=flags.device or "",
        python=flags.python or "",
        abi=flags.abi,
        min_tests=flags.min_tests,
    )
    out = Path(flags.out) if flags.out else None
    expect = () if flags.expect is None else expected.read(flags.expect)
    report = gather.gate(flags.path, policy, foreign, out, expect)
    if out:
        with journal.claimed(out):
            ending.write(report, out)
    ending.show(report, out, skips=True)
    return report.summary.exit_code


class DiffFlags(Record, frozen=True):
    """The command line of `report.diff`."""

    old: Annotated[str, about("The earlier run: an output folder, a JUnit file or a quoted glob.")]
    new: Annotated[str, about("The later run, likewise.")]


@task(DiffFlags, positional=["old", "new"])
def diff(flags: DiffFlags) -> int:
    """Compare two runs: newly failing, fixed, newly skipped, vanished and slower tests."""
    from rigrun.triage.diff import show

    return show(flags.old, flags.new)
