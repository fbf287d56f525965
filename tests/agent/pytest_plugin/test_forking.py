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
    "a generator of Python's": """
import random
generator = random.Random()
def check(): open(str(generator.random()), "x")
""",
    "a generator of NumPy's": """
import numpy
generator = numpy.random.default_rng()
def check(): open(str(generator.random()), "x")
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
    run(project, "import numpy.random, random\nrandom.Random(1)\ndef check(): pass")
    assert len(project.lines("imports")) == 1


@pytest.mark.parametrize("hazard", HAZARDS)
def test_what_one_process_must_own_is_not_shared(project, hazard):
    assert "each worker collects for itself" in run(project, HAZARDS[hazard]).output


def test_hooks_that_run_once_and_a_log_file_need_not_forbid_a_fork(project):
    hooks = (
        f"def pytest_{name}(): print('{name}', file=log)"
        for name in ("configure", "sessionstart", "sessionfinish", "unconfigure")
    )
    project.write("conftest.py", "\n".join(["log = open('hooks', 'w')", *hooks]))
    run(project, "import conftest\ndef check(): print('test', file=conftest.log)")
    assert len(project.lines("imports")) == 1
    assert project.lines("hooks") == [
        *("configure", "sessionstart", "test", "test", "sessionfinish", "unconfigure")
    ]


@pytest.mark.parametrize("seeded", [False, True])
def test_forks_share_only_the_random_streams_that_the_suite_seeded(project, torch_python, seeded):
    seeds = "random.seed(1); numpy.random.seed(1); torch.manual_seed(2**63 + 1)" * seeded
    project.write(
        "test_a.py",
        f"""
        import random, numpy.random, pytest, torch
        {seeds}
        def draw(): return random.random(), numpy.random.rand(), torch.rand(1).item()
        draw()
        @pytest.mark.parametrize("n", range(2))
        def test_draw(n): print(*draw(), file=open("drawn", "a"))
        """,
    )
    result = project.pytest("--interpreter", torch_python, "--isolate", "test")
    assert (result.code, "collects for itself" in result.output) == (0, False), result
    first, second = map(str.split, project.lines("drawn"))
    assert [a == b for a, b in zip(first, second, strict=True)] == [seeded] * 3


def test_fork_never_watches_nothing(project):
    project.write(
        "test_a.py",
        """
        import gc, os, sys, uuid
        seen = type(os.environ), hasattr(uuid.uuid4, "__wrapped__"), gc.get_threshold()[0] > 9999
        finders = [type(finder).__module__ for finder in sys.meta_path]
        def test_untouched():
            assert seen == (os._Environ, False, False)
            assert not any("rigrun" in name for name in finders)
            os.setsid()
        """,
    )
    assert project.pytest("--fork", "never").code == 0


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
