"""One run's record, and the file that holds it."""

import gzip
import hashlib
import re
import uuid
import zlib
from datetime import datetime, timezone
from typing import Annotated

import msgspec

from rigrun.base import secrets
from rigrun.config.decode import FORMAT
from rigrun.config.values import Count
from rigrun.model.case import Case, Demand
from rigrun.model.run import Run
from rigrun.results import masked_json
from rigrun.results.history import History, Seconds

MOST_BYTES = 256 << 20
NAME = re.compile(r"\d{8}T\d{6}[\w.-]*\.json(\.gz)?")
"""It starts with the time of the run, so a listing tells the order. Other files are left alone."""

_PLAIN_BYTES = 32 << 10
"""A larger record is compressed."""
_MOST_AMOUNT = 1 << 32


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """When a run was, on what code, and where."""

    run: str
    started: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    commit: str = ""
    branch: str = ""
    modified: bool = False
    """The checkout had uncommitted changes, so the run says nothing of its branch."""
    host: str = ""
    device: str = ""
    model: str = ""
    torch: str = ""
    shard: tuple[int, int] | None = None


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is kept of one run: tests by their masked ids, and no message or output."""

    format: int
    cell: str
    stamp: Stamp
    tests: dict[str, Seconds]
    failed: dict[str, str] = {}
    """With the commit since which each has failed on this branch, if that was an earlier one."""
    flaky: frozenset[str] = frozenset()
    """These both failed and passed, with retries or in rounds."""
    skipped: frozenset[str] = frozenset()
    demands: dict[str, Demand] = {}
    forks: bool | None = None
    reads: tuple[str, ...] = ()
    peak_mib: Count = 0
    host_mib: Count = 0
    share: Count = 0

    def as_history(self) -> History:
        """What makes a later run quicker. Failures are left out: `--last-failed` is local."""
        return History(
            durations=self.tests,
            demands=self.demands,
            forks=self.forks,
            reads=self.reads,
            peak_mib=self.peak_mib,
            host_mib=self.host_mib,
            share=self.share,
        )


def counts(case: Case) -> bool:
    """Whether it is kept. One that stands for a process's start or exit never has a pass."""
    return not case.missing and case.phase not in ("start-up", "exit")


def _is_flaky(case: Case) -> bool:
    return case.flaky or bool(case.rate and 0 < case.rate.share < 1)


def of(run: Run, stamp: Stamp, known: History, since: dict[str, str]) -> Record:
    """`known` is what the run started with, and `since` is for `Record.failed`."""
    cases = {secrets.mask(case.id): case for case in run.cases if counts(case)}
    flaky = frozenset(test for test, case in cases.items() if _is_flaky(case))
    learnt = known.after(run)
    return Record(
        FORMAT,
        run.header.cell,
        stamp,
        tests={test: max(0, round(case.seconds, 3)) for test, case in cases.items()},
        failed={t: since.get(t, "") for t, case in cases.items() if case.bad and t not in flaky},
        flaky=flaky,
        skipped=frozenset(test for test, case in cases.items() if case.outcome == "skipped"),
        demands={test: demand for test, demand in learnt.demands.items() if test in cases},
        forks=learnt.forks,
        reads=learnt.reads,
        peak_mib=learnt.peak_mib,
        host_mib=learnt.host_mib,
        share=learnt.share,
    )


def folder_of(cell: str) -> str:
    """The same on every machine, and fit for any store."""
    masked = secrets.mask(cell)
    plain = re.sub(r"[^\w.,=+-]", "_", masked, flags=re.ASCII)[:120]
    return plain if plain == masked else f"{plain}-{_digest(masked)}"


def is_on(name: str, branch: str) -> bool:
    """Whether a record is of this branch, by its name alone."""
    return f"-{_digest(secrets.mask(branch))}-" in name


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:8]


def encode(record: Record) -> tuple[str, bytes]:
    """A name that no other record has, and the file's content."""
    when = datetime.fromtimestamp(record.stamp.started, timezone.utc)
    branch = _digest(secrets.mask(record.stamp.branch))
    name = f"{when:%Y%m%dT%H%M%S.%f}Z-{branch}-{uuid.uuid4().hex[:16]}.json"
    data = masked_json.encode(record)
    return (name, data) if len(data) <= _PLAIN_BYTES else (f"{name}.gz", gzip.compress(data, 6))


def decode(data: bytes) -> Record | None:
    """None if the file is damaged, or of another format."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, MOST_BYTES)
        record = msgspec.json.decode(data, type=Record)
    except (ValueError, RecursionError, zlib.error):
        return None
    return record if record.format == FORMAT and _is_plausible(record) else None


def _is_plausible(record: Record) -> bool:
    """JSON's integers have no limit, and the scheduler's floats do."""
    amounts = [record.peak_mib, record.host_mib, record.share]
    for demand in record.demands.values():
        amounts += demand.device_mib, demand.host_mib, demand.devices
    return min(amounts) >= 0 and max(amounts) <= _MOST_AMOUNT
