"""Who is blamed for a hang among ranks. tests/runners/pytest/test_ranks.py has real gloo."""

import pytest

from rigrun.runners import hang

C10D = "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"
THREADING = "/usr/lib/python3.12/threading.py"
SOURCE = {
    "sleep": "time.sleep(600)  # before barrier()",
    "barrier": "dist.barrier()",
    "reduce": "dist.all_reduce(x)",
    "item": "assert loss.item() < 1",
    "socket": "peer.recv(1)",
    "event": "event.wait()",
    "join": "thread.join()",
}
BELOW = {
    "barrier": [(C10D, 9, "barrier")],
    "reduce": [(C10D, 8, "all_reduce")],
    "event": [(THREADING, 5, "wait")],
    "join": [(THREADING, 6, "join")],
}


def explain(folder, ranks):
    """Each rank is the lines that its threads are on, as in "join+barrier", the main one first."""
    (folder / "t.py").write_text("\n".join(SOURCE.values()))

    def dump(line):
        own = (folder / "t.py", [*SOURCE].index(line) + 1, "test_all_reduce")
        frames = (
            f'  File "{f}", line {n} in {name}\n' for f, n, name in [*BELOW.get(line, ()), own]
        )
        return "Thread 0x01 (most recent call first):\n" + "".join(frames)

    printed = [
        "\n".join(dump(line) for line in reversed(rank.split("+")) if line in SOURCE)
        for rank in ranks.split()
    ]
    return hang.explain(hang.locate(dict(enumerate(printed)), folder), "timed out")


@pytest.mark.parametrize(
    ("ranks", "absent"),
    [
        ("sleep barrier", [0]),
        ("barrier sleep barrier event", [1, 3]),
        ("item sleep", [1]),
        ("socket sleep", [1]),
        ("barrier socket", [1]),
        ("barrier item sleep", [2]),
        ("join+barrier join+sleep", [1]),
        ("barrier sleep+socket", [1]),
        ("barrier reduce", []),
        ("barrier item", []),
        ("sleep event", []),
        ("barrier barrier", []),
        ("barrier no-stack", []),
    ],
)
def test_the_ranks_that_do_not_wait_are_blamed_and_else_none(tmp_path, ranks, absent):
    found = explain(tmp_path, ranks)
    assert (found.absent, "did not arrive" in found.message) == (absent, bool(absent))
    assert all(f"rank {rank} " in found.message for rank in range(len(ranks.split())))


def test_ranks_in_one_place_are_named_together(tmp_path):
    assert explain(tmp_path, "barrier " * 5 + "sleep barrier").message == (
        "rank 5 did not arrive (timed out): rank 5 is at t.py:1 in test_all_reduce;"
        " ranks 0-4, 6 wait in barrier at t.py:2 in test_all_reduce"
    )
    assert "with all ranks in the same place" in explain(tmp_path, "sleep sleep").message


def test_a_command_that_falls_silent_in_a_barrier_of_its_own(project):
    project.write(
        "tr\u00e4in.py",
        """
        import os, signal, time
        def barrier():
            while True: time.sleep(0.1)
        def main():
            print("up")
            try:
                if os.environ["RANK"] == "2": signal.signal(2, signal.SIG_IGN), time.sleep(600)
                barrier()
            finally:
                raise RuntimeError("in clean-up")
        main()
        """,
    )
    project.write("rigrun.toml", '[suites.train]\ncommand = ["python", "tr\u00e4in.py"]\nranks = 3')
    result = project.rigrun("run", "train", "--silence", "2")
    assert result.case("train").message == (
        "rank 2 did not arrive (timed out: printed nothing for 2s):"
        " rank 2 is at tr\u00e4in.py:7 in main, from tr\u00e4in.py:11;"
        " rank 0 and rank 1 wait at tr\u00e4in.py:3 in barrier, from tr\u00e4in.py:8"
    )


def test_ranks_that_meet_at_import(project):
    source = """
        import os, time
        def barrier(): time.sleep(600)
        if os.environ["RANK"] == "1": time.sleep(600)
        barrier()
        """
    project.write("test_a.py", source)
    project.write("test_b.py", "import time\ntime.sleep(2)  # Rank 1 may be this much behind.")
    result = project.pytest("--ranks", "2", "--workers", "1", "--timeout", "1")
    assert "new: test_a.py: collection failure: rank 1 did not arrive" in result.output, result
