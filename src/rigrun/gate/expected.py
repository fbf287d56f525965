"""Hold reports to the jobs that `ci.matrix` planned. A runner can die before it uploads any."""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.config.decode import convert
from rigrun.config.values import Shard
from rigrun.model.events import Header
from rigrun.model.problem import Problem
from rigrun.model.run import Run


class Job(msgspec.Struct, frozen=True):
    """One row of the matrix."""

    session: str
    suite: str
    python: str
    device: str
    abi: int | None = None
    """None where a torch axis or a lock file settles it."""
    shard: Shard | None = None
    axes: dict[str, str] = {}

    def is_reported_by(self, header: Header) -> bool:
        """A suite without torch records an ABI only if it was given one."""
        minor = ".".join(header.python.split(".")[:2])
        found = header.suite, minor, header.device, header.axes
        same_abi = self.abi is None or header.abi in (None, self.abi)
        return found == (self.suite, self.python, self.device, self.axes) and same_abi


class _Matrix(msgspec.Struct, frozen=True):
    """What `ci.matrix` prints."""

    include: Annotated[list[Job], msgspec.Meta(min_length=1)]


def read(given: str) -> list[Job]:
    """The jobs in JSON text, or in the file with this name."""
    if not given.strip():
        raise UsageError("--expect is empty; did the job that runs ci.matrix fail?")
    content = given if given.lstrip().startswith(("{", "[")) else files.read_text(Path(given))
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--expect: not JSON ({error}); give it what ci.matrix prints") from None
    return convert(_without_own_keys(data), _Matrix, "--expect").include


def _without_own_keys(data: object) -> object:
    """A workflow may add keys to the rows, such as a runner's label."""
    match data:
        case {"include": list(rows)} if all(isinstance(row, dict) for row in rows):
            known = Job.__struct_fields__
            return {"include": [{key: row[key] for key in known if key in row} for row in rows]}
    return data


def absent(jobs: Sequence[Job], cells: Sequence[Run]) -> list[Run]:
    """A failed run for each planned cell that is not among `cells`.

    `cells` have had their shards joined, which has already named any single shard that is missing.
    """
    planned: dict[bytes, list[Job]] = {}
    for job in jobs:
        cell = msgspec.json.encode(replace(job, shard=None), order="sorted")
        planned.setdefault(cell, []).append(job)
    # A report stands for one cell only, and one that names its ABI is the better match.
    unused = sorted((run.header for run in cells), key=lambda header: header.abi is None)
    missing = []
    for shards in planned.values():
        if header := next(filter(shards[0].is_reported_by, unused), None):
            unused.remove(header)
        else:
            missing.append(_unreported(shards))
    return missing


def _unreported(shards: Sequence[Job]) -> Run:
    job = shards[0]
    header = Header(
        job.session,
        run=uuid.uuid4().hex,
        suite=job.suite,
        device=job.device,
        python=job.python,
        abi=job.abi,
        axes=job.axes,
    )
    parts = ", ".join(str(each.shard) for each in shards if each.shard and each.shard.count > 1)
    which = f" (shard {parts})" if parts else ""
    why = "its job did not start, or ended before its upload"
    return Run(header, problems=[Problem(f"{job.session}: the report is missing{which}; {why}")])
