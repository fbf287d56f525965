"""Imports are paid once, whatever collection asks of the device or does to it."""

import json

import pytest

from support import standins
from support.faults import write

SIDE_BY_SIDE = (
    "@pytest.mark.parametrize('n', range(3))",
    "def test_side_by_side(n):",
    "    check(); torch.ones(); ran(os.getpid())",
    "    while len(open('ran').readlines()) < 3: time.sleep(0.02)",
)


@pytest.fixture(autouse=True)
def _gpu(project):
    standins.nvidia(project, 1)
    standins.torch(project)


def run(project, *args):
    result = project.pytest("--workers", "3", "--timeout", "60", *args)
    assert (result.code, len(set(project.lines("ran")))) == (0, 3), result
    return result


def test_questions_are_answered_and_nothing_that_stood_in_is_left(project):
    standins.nvidia(project, 3)
    write(
        project,
        "test_a.py",
        "import torch",
        "from torch.cuda import get_device_capability as capability",
        "table = {capability: 'found'}",
        "assert torch.cuda.is_available() and capability() == (9, 0)",
        "CARD = torch.cuda.get_device_properties(0)",
        "assert CARD.major == 9 and not hasattr(CARD, 'gcnArchName')",
        "def check():",
        "    assert torch.cuda.is_initialized() and type(CARD) is torch.cuda.Properties",
        "    assert CARD.uuid == 'card ' + os.environ['CUDA_VISIBLE_DEVICES']",
        "    assert table[torch.cuda.get_device_capability] and not vars(capability)",
        "    assert capability.__code__.co_filename == torch.cuda.__file__",
        *SIDE_BY_SIDE,
    )
    assert "collects for itself" not in run(project).output
    assert standins.torch_imports(project) == 1


def test_a_question_that_raises_or_names_one_card_gets_the_real_answer(project):
    standins.nvidia(project, 3)
    write(
        project,
        "test_a.py",
        "import torch",
        "UUID = torch.cuda.get_device_properties(0).uuid",
        "with pytest.raises(AssertionError, match='Invalid'): torch.cuda.get_device_name(9)",
        "def check(): assert UUID == 'card ' + os.environ['CUDA_VISIBLE_DEVICES']",
        *SIDE_BY_SIDE,
    )
    run(project)
    assert standins.torch_imports(project) == 1


ACTS = {
    "torch.ones()": "started the device",
    "import tempfile; kept = tempfile.NamedTemporaryFile()": "called NamedTemporaryFile()",
    "threading.Thread(target=time.sleep, args=[99], name='T', daemon=True).start()": (
        "started the thread T"
    ),
}


@pytest.mark.parametrize(
    ("file", "act", "args"),
    [
        *(("test_a.py", act, []) for act in ACTS),
        ("conftest.py", "torch.ones()", []),
        ("test_a.py", "torch.ones()", ["-p", "xdist.plugin", "-n", "3"]),
    ],
)
def test_workers_go_on_from_the_last_clean_point(project, file, act, args):
    prelude = f"import threading, time, torch\n{act}\nprint(file=open('after', 'a'))\n"
    project.write("conftest.py", prelude * (file == "conftest.py"))
    write(project, "tests.py", "import torch", "def check(): pass", *SIDE_BY_SIDE)
    project.write("test_a.py", prelude * (file == "test_a.py") + project.read("tests.py"))
    project.write("test_z.py", "import pytest\npytest.skip(allow_module_level=True)")
    result = run(project, "--", "-p", "pytest_reportlog.plugin", "--report-log=log", *args)
    assert f"because {file}:2 {ACTS[act]}; do that in a fixture" in result.output
    assert (standins.torch_imports(project), len(project.lines("after")) >= 3) == (1, True)
    events = [json.loads(line) for line in project.lines("log")]
    kinds = [(e["$report_type"], e.get("when"), e.get("outcome")) for e in events]
    assert kinds.count(("TestReport", "call", "passed")) == 3
    assert kinds.count(("CollectReport", None, "skipped")) == 1
    assert kinds.count(("SessionFinish", None, None)) == 1


def test_a_crash_costs_no_import_and_the_hooks_of_the_start_and_end_run_once(project):
    hooks = ("sessionstart", "sessionfinish")
    lines = (f"def pytest_{name}(): print('{name}', file=open('hooks', 'a'))" for name in hooks)
    project.write("conftest.py", "\n".join(lines))
    write(
        project,
        "test_a.py",
        "import torch; torch.ones()",
        "def check(): pass",
        "@pytest.mark.parametrize('n', range(3))",
        "def test_crash(n): os.abort()",
        *SIDE_BY_SIDE,
    )
    result = project.pytest("--workers", "3", "--timeout", "60")
    assert (result.counts["passed"], result.counts["errored"]) == (3, 3), result
    assert (standins.torch_imports(project), tuple(project.lines("hooks"))) == (1, hooks)


def test_what_only_names_a_folder_or_logs_or_is_a_librarys_own_is_forked(project):
    site = project.bin.parent / "site-packages"
    (site / "bindings.py").write_text(
        "import atexit\nexec(compile('atexit.register(int)', '<internal>', 'exec'))"  # as jaxlib
    )
    write(
        project,
        "test_a.py",
        "import bindings, logging, tempfile, torch",
        "CACHE = tempfile.gettempdir(); logging.getLogger().warning('imported')",
        "def check(): pass",
        *SIDE_BY_SIDE,
    )
    assert "collects for itself" not in run(project).output


def test_a_file_that_is_left_open_is_named_with_its_line(project):
    project.write("helper.py", "import os\n\nDATA = open(os.__file__)")
    write(project, "test_a.py", "import helper, torch", "def check(): pass", *SIDE_BY_SIDE)
    assert "because helper.py:3 left /" in run(project).output


def test_a_plugin_from_pip_install_target_is_not_taken_for_the_projects(project):
    target = project.bin.parent / "target"
    (target / "tally-1.dist-info").mkdir(parents=True)
    (target / "tally-1.dist-info/INSTALLER").write_text("pip")
    (target / "tally.py").write_text(
        "def pytest_sessionstart(session): session.config._tally = []\n"
        "def pytest_runtest_setup(item): item.config._tally\n"
        "def pytest_sessionfinish(session): len(session.config._tally)"
    )
    write(project, "test_a.py", "import torch", "def check(): pass", *SIDE_BY_SIDE)
    project.env["PYTHONPATH"] += f":{target}"
    run(project, "--", "-p", "tally")
