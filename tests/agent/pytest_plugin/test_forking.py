"""Workers are forks of one collection only where that cannot change an outcome."""

import pytest

TESTS = """
import os, time, pytest
print(file=open("imports", "a"))

@pytest.mark.parametrize("i", range(2))
def test_side_by_side(i):
    check()
    print(i, file=open("arrived", "a"))
    while len(open("arrived").readlines()) < 2:
        time.sleep(0.02)
"""

HAZARDS = {
    "a thread": """
import queue, threading
box = queue.Queue()
threading.Thread(target=lambda: [f() for f in iter(box.get, None)], daemon=True).start()
def check():
    done = threading.Event()
    box.put(done.set)
    assert done.wait(30)
""",
    "an open file": """
data = open(__file__, "rb", buffering=0)
def check(): assert data.read()
""",
    "a temporary folder": """
import tempfile
folder = tempfile.mkdtemp(dir=".")
def check(): open(f"{folder}/mine", "x")
""",
    "a pid": """
import os
pid = os.getpid()
def check(): assert pid == os.getpid()
""",
    "a child": """
import subprocess
child = subprocess.Popen(["sleep", "1"])
def check(): os.waitpid(child.pid, 0)
""",
    "a free port": """
import socket
with socket.socket() as s:
    s.bind(("127.0.0.1", 0))
    address = s.getsockname()
def check():
    global server
    server = socket.create_server(address)
""",
}


def run(project, prelude):
    project.write("test_a.py", prelude + TESTS)
    result = project.pytest("--workers", "2", "--timeout", "60")
    assert result.code == 0, result
    return result


def test_a_plain_suite_is_imported_once(project):
    run(project, "def check(): pass")
    assert len(project.lines("imports")) == 1


@pytest.mark.parametrize("hazard", HAZARDS)
def test_what_one_process_must_own_is_not_shared(project, hazard):
    assert "each worker collects for itself" in run(project, HAZARDS[hazard]).output


def test_each_session_that_starts_also_finishes(project):
    hooks = (
        f"def pytest_session{w}(): print('{w}', file=open('hooks', 'a'))"
        for w in ("start", "finish")
    )
    project.write("conftest.py", "\n".join(hooks))
    run(project, "def check(): pass")
    assert sorted(project.lines("hooks")) == ["finish", "finish", "start", "start"]


def test_a_seed_set_at_import_holds_in_every_fork(project):
    run(
        project,
        "import random\nrandom.seed(1)\ndef check(): assert random.randrange(10**6) == 140891",
    )


def test_damaged_history_costs_only_time(project):
    run(project, "def check(): pass")
    (history,) = (project.path.parent / "cache/history").iterdir()
    for damage in (
        '{"durations": {"x": -1',
        '{"durations": [1]}',
        '{"forks": false, "reads": ["X"]}',
    ):
        history.write_text(damage)
        assert run(project, "def check(): pass").counts["passed"] == 2


def test_a_thread_pool_that_torch_started_at_import_rules_out_forking(project, torch_python):
    project.write(
        "test_a.py",
        """
        import torch
        torch.set_num_threads(2)
        total = torch.ones(1 << 22).sum()
        def test_sum(): assert torch.ones(1 << 22).sum() == total
        """,
    )
    result = project.pytest("--interpreter", torch_python, "--timeout", "60")
    assert result.code == 0, result
