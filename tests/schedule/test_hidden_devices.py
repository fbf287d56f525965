"""A test that skips because rigrun hid devices from it runs with enough of them."""

import re

import pytest

from support import standins
from support.devices import hold, seconds_waited
from support.faults import write
from support.harness import wait_for

GUARDED = """
import functools, os, subprocess, sys, unittest
import pytest, torch
from torch.cuda import device_count

def saw(name):
    print(name, len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")), file=open("ran", "a"))

def skip_if_lt_x_gpu(x):
    # As in torch, a child decides, and its exit status stands for the skip.
    def decorate(test):
        @functools.wraps(test)
        def run(self):
            code = f"import os; exit(len(os.environ['CUDA_VISIBLE_DEVICES'].split(',')) < {x})"
            if subprocess.call([sys.executable, "-c", code]):
                raise unittest.SkipTest(f"Need at least {x} CUDA devices")
            test(self)
        return run
    return decorate

class TestGuards(unittest.TestCase):
    @skip_if_lt_x_gpu(4)
    def test_decorator(self): saw("decorator")

    @unittest.skipUnless(device_count() > 1, "multi-GPU only")
    def test_unless(self): saw("unless")

def test_inside():
    if device_count() < 3: pytest.skip("this machine will not do")
    saw("inside")

@pytest.mark.xfail(device_count() < 8, reason="")
def test_xfail():
    assert device_count() == 8
    saw("xfail")

@pytest.mark.parametrize("size", [device_count()])
def test_size(size): saw(f"size-{size}")

def test_plain(): saw("plain")

def test_never(): pytest.skip("needs a package")
"""
WHOLE_FILE = """
import pytest, torch
if torch.cuda.device_count() < 2: pytest.skip("too few", allow_module_level=True)
def test_whole_file(): pass
"""
NEEDS_TWO = (
    "def test_two():",
    "    if ',' not in os.environ['CUDA_VISIBLE_DEVICES']: pytest.skip(os.environ['REASON'])",
    "def test_plain(): pass",
)


def test_every_style_of_guard_runs_on_eight_devices_and_history_remembers(project):
    standins.nvidia(project, 8)
    standins.torch(project)
    project.write("test_a.py", GUARDED)
    project.write("test_b.py", WHOLE_FILE)
    widths = ["decorator 4", "inside 8", "plain 1", "size-1 1", "size-8 8", "unless 2", "xfail 8"]
    for second_runs in (True, False):
        result = project.pytest("--timeout", "60")
        skipped = [name for name, outcome in result.outcomes.items() if outcome != "passed"]
        assert (result.code, result.counts["total"], skipped) == (0, 9, ["test_never"]), result
        assert sorted(project.lines("ran")) == widths
        assert ("is to run again" in project.read("out/logs/rigrun.log")) == second_runs
        assert ("ran with more" in result.output) == second_runs
        assert "skipped while each job saw" not in result.output
        assert standins.torch_imports(project) == 1
        project.write("ran"), project.write("torch.log")


@pytest.mark.parametrize("how", ["flag", "marker"])
def test_an_explicit_device_count_is_obeyed(project, how):
    standins.nvidia(project, 2)
    write(project, "test_a.py", *["@pytest.mark.devices(1)"] * (how == "marker"), *NEEDS_TWO)
    flags = ["--device-count", "1"] * (how == "flag")
    result = project.pytest(*flags, env={"REASON": "needs 2 GPUs"})
    assert result.outcomes == {"test_two": "skipped", "test_plain": "passed"}
    assert "1 test skipped while each job saw 1 of 2 devices" in result.output


def test_only_a_skip_that_asks_for_devices_waits_for_them(project):
    standins.nvidia(project, 2)
    holder = hold(project, CUDA_VISIBLE_DEVICES="1")
    write(project, "test_a.py", *NEEDS_TWO)
    unrelated = project.pytest("--", "test_a.py", env={"REASON": "no data"})
    assert (unrelated.code, unrelated.outcomes["test_two"]) == (0, "skipped"), unrelated

    asks = {"REASON": "needs 2 GPUs"}
    refused = project.pytest("--wait", "1", "--", "test_a.py", env=asks)
    assert (refused.code, refused.found("missing")) == (3, ["test_two"]), refused
    assert seconds_waited(refused.out) >= 1

    waiter = project.start("rigrun", "pytest", "--out", "out", "--", "test_a.py", env=asks)
    wait_for(lambda: "waiting" in waiter.output)
    project.write("release")
    assert (holder.finish().code, waiter.finish().counts["passed"]) == (0, 2)


def test_a_second_run_brings_the_earlier_tests_of_its_group_and_spares_no_failure(project):
    standins.nvidia(project, 2)
    write(
        project,
        "test_a.py",
        "state = []",
        "def test_1(): state.append(1)",
        "def test_2():",
        "    if not os.path.exists('failed'): open('failed', 'w'); assert 0",
        "def test_3():",
        "    if ',' not in os.environ['CUDA_VISIBLE_DEVICES']: pytest.skip('needs 2 GPUs')",
        "    assert state == [1]",
    )
    result = project.pytest("--group", "file")
    assert result.outcomes == {"test_1": "passed", "test_2": "failed", "test_3": "passed"}


def test_the_gate_lists_the_tests_that_every_cell_skipped(project):
    write(
        project,
        "test_a.py",
        "def test_nowhere(): pytest.skip('no such hardware')",
        "def test_in_one(): os.environ['CELL'] == 'a' and pytest.skip()",
        "@pytest.mark.xfail\ndef test_expected(): assert 0",
    )
    suites = (f"[suites.{name}]\npytest = []\nenv = {{ CELL = '{name}' }}\n" for name in "ab")
    project.write("rigrun.toml", "".join(suites))
    for result in (project.rigrun("run", "a,b"), project.run("rigrun", "report.gate", "out")):
        assert (result.code, result.found("skipped_everywhere")) == (0, ["test_nowhere"])
        assert re.search("skipped-everywhere: .*test_nowhere: no such hardware", result.output)
