"""A shared history of 1,000 runs of 20,000 tests, in a folder and in S3."""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rigrun.history import record
from rigrun.model.case import Demand

RUNS, FILES, CASES = 1000, 100, 200
SOURCE = f"""import os, pytest
@pytest.mark.parametrize("case", range({CASES}))
def test_matches_the_reference_on_noncontiguous_inputs(case):
    assert case or not os.environ.get("FAIL")
"""


def write_suite(folder: Path) -> list[str]:
    """Returns the tests' ids."""
    (folder / "operators").mkdir()
    names = [f"operators/test_operator_{number:03}.py" for number in range(FILES)]
    for name in names:
        (folder / name).write_text(SOURCE)
    test = "test_matches_the_reference_on_noncontiguous_inputs"
    return [f"{name}::{test}[{case}]" for name in names for case in range(CASES)]


def write_records(folder: Path, cell: str, tests: list[str]) -> list[Path]:
    """Durations are random, so that they compress as badly as real ones.

    A tenth of the tests have needs on record, and every second run is of the base branch.
    """
    chance, now = random.Random(0), time.time()
    seconds = [round(chance.lognormvariate(-3, 2), 3) for _ in tests]
    demands = {test: Demand(chance.randrange(256, 9999), 512) for test in tests[::10]}
    (folder / cell).mkdir(parents=True)
    for run in range(RUNS):
        branch = "main" if run % 2 else f"topic-{run}"
        stamp = record.Stamp(str(run), now - 60 * (run + 1), f"{run:040x}", branch, host="a")
        timed = dict(zip(tests, seconds[run:] + seconds[:run], strict=True))
        failed = dict.fromkeys([tests[0], *chance.sample(tests, 20)], "")
        name, data = record.encode(record.Record(1, cell, stamp, timed, failed, demands=demands))
        (folder / cell / name).write_bytes(data)
    return sorted((folder / cell).iterdir())


@contextmanager
def in_s3(folder: Path, records: list[Path]) -> Iterator[tuple[str, dict[str, str]]]:
    """Their address on the tests' own S3 server, and the variables that lead there."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.servers import s3_server

    folder.mkdir()
    with s3_server(folder) as bucket:
        for path in records:
            bucket.store.put(f"history/{path.parent.name}/{path.name}", path.read_bytes())
        yield "s3://logs/history", bucket.env | {"NO_PROXY": "127.0.0.1"}
