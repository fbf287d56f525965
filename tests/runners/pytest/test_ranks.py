"""Tests on several ranks, with real gloo process groups."""

import json

import pytest

from support import standins

PRELUDE = """
import ctypes, os, time, pytest, torch, torch.distributed as dist
def rank(): return int(os.environ["RANK"])
def reduce():
    value = torch.ones(1)
    dist.all_reduce(value)
    assert value == int(os.environ["WORLD_SIZE"])
    with open("pids", "a") as file: file.write(f"{os.getpid()}\\n")

@pytest.fixture
def own():
    dist.init_process_group(os.environ["RIGRUN_BACKEND"])
    yield
    dist.destroy_process_group()
"""


@pytest.fixture
def run(project, torch_python):
    def run(source, *flags):
        project.write("test_a.py", PRELUDE + source)
        return project.pytest("--interpreter", torch_python, *flags)

    return run


def repeated(count, fixture):
    return "".join(f"def test_{n}({fixture}): reduce()\n" for n in range(count))


@pytest.mark.parametrize(
    "source",
    [
        repeated(6, "own"),
        "@pytest.fixture(scope='session')\ndef shared(): dist.init_process_group('gloo')\n"
        + repeated(6, "shared"),
        "dist.init_process_group('gloo')\n" + repeated(6, ""),
    ],
    ids=["a group for each", "a shared group", "a group made at import"],
)
def test_ranks_stay_alive_between_tests(project, run, source):
    result = run(source, "--ranks", "2", "--workers", "1")
    assert (result.code, result.counts["total"]) == (0, 6), result
    assert (len(project.lines("pids")), len(set(project.lines("pids")))) == (12, 2)


@pytest.mark.parametrize("slow", ["0", "1"])
def test_the_session_closes_whichever_rank_ends_its_last_test_first(project, slow):
    project.write(
        "test_a.py",
        f"import os, time\ndef test_last(): time.sleep(0.5 * (os.environ['RANK'] == '{slow}'))",
    )
    # Without forks, the session's own process is rank 0.
    result = project.pytest("--ranks", "2", "--fork", "never", "--timeout", "10")
    assert (result.code, result.outcomes) == (0, {"test_last": "passed"}), result
    assert "= 1 passed in " in result.output


def test_distributed_jobs_of_different_sizes_run_at_once_beside_plain_tests(project, run):
    source = "".join(
        f"@pytest.mark.ranks({2 + n % 2})\ndef test_{n}(own): reduce()\n" for n in range(12)
    )
    result = run(source + "def test_plain(): assert 'RANK' not in os.environ", "--workers", "4")
    assert (result.counts["passed"], len(project.lines("pids"))) == (13, 30), result


def test_a_rank_that_fails_crashes_or_skips_alone_costs_one_case(project, run):
    result = run(
        """
def test_fails(own):
    assert rank() == 0, "the first cause"
    time.sleep(0.5)
    reduce()
def test_never_arrives():
    assert rank() == 0, "before the rendezvous"
    dist.init_process_group("gloo")
def test_crashes(own):
    if rank() == 1: ctypes.string_at(0)
    reduce()
def test_skips_alone(own):
    if rank() == 1: pytest.skip("only me")
    reduce()
def test_all_skip(): pytest.skip("everyone")
def test_after(own): reduce()
""",
        *("--ranks", "2", "--workers", "1"),
    )
    assert result.outcomes == {
        "test_fails": "failed",
        "test_never_arrives": "failed",
        "test_crashes": "errored",
        "test_skips_alone": "failed",
        "test_all_skip": "skipped",
        "test_after": "passed",
    }
    assert result.case("test_fails").message.startswith("rank 1: AssertionError: the first cause")
    assert result.case("test_fails").text.startswith("rank 1: ")
    assert (
        result.case("test_crashes").message == "rank 1: crashed: the process was killed by SIGSEGV"
    )
    assert {"worker-0-rank0.log", "worker-0-rank1.log"} <= {
        p.name for p in result.out.glob("logs/*")
    }


def test_a_hang_names_the_rank_that_did_not_arrive(project, run):
    result = run(
        """
import datetime
def test_sleeps(own):
    if rank() == 1: time.sleep(600)  # absent
    dist.barrier()  # waiting
def test_outlasts_gloo():
    dist.init_process_group("gloo")
    group = dist.new_group(timeout=datetime.timedelta(seconds=1))
    if rank() == 1: ctypes.PyDLL(None).sleep(600)  # busy
    dist.barrier(group)  # tired
""",
        *("--ranks", "2", "--workers", "2", "--timeout", "6"),
    )
    lines = enumerate(project.lines("test_a.py"), 1)
    at = {line.partition("# ")[2]: f"at test_a.py:{number}" for number, line in lines}
    assert result.outcomes == {"test_sleeps": "errored", "test_outlasts_gloo": "failed"}, result
    assert result.case("test_sleeps").message == (
        f"rank 1 did not arrive (timed out after 6s): rank 1 is {at['absent']} in test_sleeps;"
        f" rank 0 waits in barrier {at['waiting']} in test_sleeps"
    )
    assert result.case("test_outlasts_gloo").message.startswith(
        f"rank 1 did not arrive (a collective timed out): rank 1 is {at['busy']} in"
        f" test_outlasts_gloo; rank 0 has given up waiting {at['tired']}"
    )
    assert "rank 0: timed out" not in result.output


def test_a_hang_logs_the_stack_of_every_rank(project):
    project.write(
        "test_a.py",
        """
        import ctypes, os
        def wait_0(): ctypes.PyDLL(None).sleep(600)
        def wait_1(): ctypes.PyDLL(None).sleep(600)
        def test_hang(): globals()["wait_" + os.environ["RANK"]]()
        def test_after(): pass
        """,
    )
    result = project.pytest("--ranks", "2", "--workers", "1", "--timeout", "3")
    assert result.outcomes == {"test_hang": "errored", "test_after": "passed"}
    for rank in range(2):
        assert f"in wait_{rank}" in (result.out / f"logs/worker-0-rank{rank}.log").read_text()


@pytest.mark.parametrize(
    ("devices", "flags", "backend", "mask"),
    [(2, [], "nccl", "0,1"), (1, ["--share-devices"], "gloo", "0")],
)
def test_ranks_get_a_device_each_or_say_that_they_share(project, devices, flags, backend, mask):
    standins.nvidia(project, devices)
    project.write(
        "test_a.py",
        "import json, os\ndef test(): json.dump({**os.environ}, open(os.environ['RANK'], 'w'))",
    )
    result = project.pytest("--ranks", "2", *flags)
    for rank in "01":
        env = json.loads(project.read(rank))
        seen = (env["RIGRUN_BACKEND"], env["CUDA_VISIBLE_DEVICES"], env["LOCAL_RANK"])
        assert seen == (backend, mask, rank)
    assert any("over gloo" in note for note in result.summary["notes"]) == (backend == "gloo")


@pytest.mark.parametrize(
    ("fault", "says"), [("raise RuntimeError('boom')", "boom"), ("os.abort()", "SIGABRT")]
)
def test_a_file_that_only_a_later_rank_cannot_import_says_why(project, fault, says):
    source = f"import os\nif os.environ['RANK'] == '1': {fault}\ndef test_one(): pass"
    project.write("test_a.py", source)
    result = project.pytest("--ranks", "2")
    assert result.code == 1
    assert any(says in case.message for case in result.cases.values()), result


def test_tests_that_only_the_ranks_collect_are_not_lost_in_silence(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.ranks(2)
        @pytest.mark.parametrize("rank", range(int(os.environ.get("WORLD_SIZE", 1))))
        def test_each(rank): pass
        """,
    )
    result = project.pytest()
    assert (result.code, "test_a.py: other ranks" in result.output) == (1, True), result
    assert project.pytest("--ranks", "2").counts["passed"] == 2


def test_each_ranks_metric_is_judged(project):
    project.write(
        "test_a.py",
        """
        import os
        def test_train(record_property):
            record_property("metric:memory", os.environ.get("RANK" + os.environ["RANK"], 100))
        """,
    )
    assert project.pytest("--ranks", "2", "--update-baseline").code == 0
    assert project.pytest("--ranks", "2", env={"RANK1": "104"}).code == 0
    result = project.pytest("--ranks", "2", env={"RANK1": "900"})
    assert (result.code, "memory on rank 1 is 900" in result.output) == (1, True), result


def test_the_stack_of_a_crashed_rank_is_not_crowded_out_by_its_peers(project):
    project.write(
        "test_a.py",
        """
        import os
        def test_one():
            if os.environ["RANK"] == "1": os.abort()
            print("chatter\\n" * 2000)
        """,
    )
    assert "Fatal Python error: Aborted" in project.pytest("--ranks", "3").output
