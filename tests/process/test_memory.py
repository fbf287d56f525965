"""The host's memory, under a real cgroup limit."""

import os
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.faults import write
from support.harness import need, wait_for


def own_cgroup():
    """The folder of this process's memory cgroup, and the file that holds a limit there."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    if "memory" in paths:
        return Path(f"/sys/fs/cgroup/memory{paths['memory']}"), "memory.limit_in_bytes"
    return Path(f"/sys/fs/cgroup{paths.get('', '')}"), "memory.max"


def kill_all(members):
    """Kill what a test left in its cgroup, which can be removed only when it is empty."""
    pids = members.read_text().split() if members.exists() else []
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    return pids


@pytest.fixture
def limited(project):
    """`project.pytest`, in a new cgroup that allows 512 MiB and no swap."""
    parent, limit = own_cgroup()
    folder = parent / f"rigrun-test-{uuid.uuid4().hex}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    members = folder / "cgroup.procs"
    try:
        if not (folder / limit).exists():
            pytest.skip("a new cgroup gets no memory controller here")
        size = 512 << 20
        for name, value in {limit: size, "memory.swappiness": 0, "memory.swap.max": 0}.items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        yield lambda *args: project.pytest(*args, preexec_fn=lambda: members.write_text("0"))
    finally:
        wait_for(lambda: not kill_all(members))
        folder.rmdir()


def test_a_leaking_worker_is_replaced_before_it_costs_a_test(project, limited):
    write(
        project,
        "test_a.py",
        "kept = []",
        "@pytest.mark.parametrize('n', range(40))",
        "def test_leak(n): ran(n); kept.append(b'x' * (20 << 20)); time.sleep(0.02)",
    )
    result = limited("--workers", "1")
    assert (result.code, result.counts["passed"], len(project.lines("ran"))) == (0, 40, 40), result


def test_the_kernels_kill_reads_out_of_memory_and_no_other_kill_does(project, limited):
    write(
        project,
        "test_a.py",
        "def test_greedy(): [b'x' * (16 << 20) for _ in range(64)]",
        "def test_killed(): os.kill(os.getpid(), signal.SIGKILL)",
        "def test_fine(): pass",
    )
    result = limited("--workers", "1")
    assert result.found("new") == ["test_greedy", "test_killed"]
    assert "out of memory" in result.case("test_greedy").message
    assert "out of memory" not in result.case("test_killed").message


@pytest.mark.parametrize(("flags", "workers"), [([], 1), (["--workers", "2"], 2)])
def test_a_small_limit_lowers_the_default_number_of_workers_only(project, limited, flags, workers):
    need(len(os.sched_getaffinity(0)) > 1, "two cores")
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('n', range(8))",
        "def test_n(n): ran(os.getpid()); time.sleep(0.2)",
    )
    assert (limited(*flags).code, len(set(project.lines("ran")))) == (0, workers)


def test_a_worker_that_had_a_memory_error_is_replaced(project):
    write(
        project,
        "test_a.py",
        "@pytest.fixture(autouse=True)\ndef note(): ran(os.getpid())",
        "@pytest.fixture\ndef huge(): bytearray(1 << 60)",
        "class ArrayMemoryError(MemoryError): pass",
        "def test_1(): bytearray(1 << 60)",
        "def test_2(huge): pass",
        "def test_3(): raise ArrayMemoryError('cannot allocate')",
        "def test_4(): assert 0",
        "def test_5(): pass",
    )
    assert project.pytest("--workers", "1").counts["passed"] == 1
    pids = project.lines("ran")
    assert [pids.index(pid) for pid in pids] == [0, 1, 2, 3, 3]
