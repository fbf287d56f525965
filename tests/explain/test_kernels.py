"""Against a stand-in. tests/test_gpu.py has the real sanitizer and real kernels."""

import pytest

from rigrun.explain.sanitizer import Finding, first_finding
from support import standins
from support.planted import explain

# As compute-sanitizer 2025.3 prints them.
STORE = """========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at fill+0xd0 in /src/kernels.py:7
=========     by thread (96,0,0) in block (0,0,0)
=========     Access to 0x7fdc92800000 is out of bounds
========= \n"""
WITHOUT_LINES = STORE.replace("fill+0xd0 in /src/kernels.py:7", "wild+0x40")
LATE = """
import os
class Kernel:
    def __getitem__(self, grid): return lambda: wait(os.environ.get("CUDA_LAUNCH_BLOCKING"))
def wait(now):
    __tracebackhide__ = True
    if now: raise RuntimeError("CUDA error: an illegal memory access was encountered")
fill = Kernel()
"""
TEST = """
from late import fill, wait
def test_store():
    fill[(1,)]()
    wait(True)
"""


@pytest.mark.parametrize(
    ("output", "kernel", "place"),
    [
        (STORE, "fill", "/src/kernels.py:7"),
        (WITHOUT_LINES, "wild", ""),
        (
            STORE.replace("fill+0xd0 in /src/kernels.py:7", "0x70 in /a/b.cu:9:ns::add(int *)"),
            "ns::add(int *)",
            "/a/b.cu:9",
        ),
        (
            STORE.replace("========= \n", "=========         Device Frame: top(int)+0x8 in t.cu:2"),
            "top(int)",
            "/src/kernels.py:7",
        ),
    ],
)
def test_a_report_gives_the_kernel_and_the_line_of_the_fault(output, kernel, place):
    error = "Invalid __global__ write of size 4 bytes"
    assert first_finding(f"other output\n{output}") == Finding(error, kernel, place)


def test_a_clean_report_has_no_finding():
    assert not first_finding("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n")


def test_a_device_fault_is_traced_to_its_kernel(project):
    standins.nvidia(project, 1)
    tool = f'cat {project.path}/report; while [ "${{1#--}}" != "$1" ]; do shift; done; "$@"; exit 1'
    standins.script(project, "compute-sanitizer", tool)
    project.write("late.py", LATE)
    project.write("test_a.py", TEST)
    assert "test_a.py:4" in project.pytest().case("test_store").text
    commands = set()
    for report, culprit in {
        STORE: "fill at /src/kernels.py:7",
        WITHOUT_LINES: "wild, launched at test_a.py:3",
        "": "fill, launched at test_a.py:3",
    }.items():
        project.write("report", report)
        (found,) = explain(project).values()
        assert (found["cause"], found["culprit"]) == ("kernel", culprit), found
        commands.add(found["command"])
    (command,) = commands
    assert "test_a.py:3" in project.run("sh", "-c", command).output
