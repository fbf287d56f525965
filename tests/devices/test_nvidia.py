"""What nvidia-smi says of lost cards, MIG slices, compute modes and memory that is the system's."""

import re

import psutil
import pytest

from rigrun.devices import nvidia
from support import standins
from support.devices import capture, listed, record, seen, table
from support.kit import configure, job, task
from support.standins import uuid

WAIT = ("rigrun", "devices.wait", "--timeout", "0.1")
LOST = "Unable to determine the device handle for "


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("GPU1: 0000:C1:00.0: Unknown Error", 0),
        ("GPU1: Unknown Error", 255),
        ("GPU0000:17:00.0: Unknown Error", 255),
        ("GPU 0000:0B:00.0: GPU is lost.  Reboot the system to recover this GPU", 15),
    ],
)
def test_a_lost_card_is_listed_with_its_fault_among_the_sound_ones(project, line, status):
    standins.nvidia(project, 3, lost={1: LOST + line}, status=status)
    states = [(row[0], row[4].partition(" for ")[0]) for row in table(project)]
    assert states == [("cuda:0", "free"), ("cuda:1", LOST[:-5]), ("cuda:2", "free")]
    mask = f"{uuid(1)},{uuid(2)}"
    assert [row[4] == "free" for row in table(project, CUDA_VISIBLE_DEVICES=mask)] == [False, True]


def test_runs_and_waits_go_on_without_a_lost_or_prohibited_card(project):
    lost = {0: f"{LOST}GPU0: Unknown Error"}
    standins.nvidia(project, 3, lost=lost, modes={1: "Prohibited"}, status=255)
    record(project)
    result = project.pytest()
    assert (result.code, {env["mask"] for env in seen(project)}) == (0, {"2"}), result
    assert re.search(r"cuda:0 .* set aside: Unable to determine", result.output)
    assert re.search(r"cuda:1 .* set aside: its compute mode is Prohibited", result.output)
    assert project.run(*WAIT).code == 0
    assert project.run(*WAIT, env={"CUDA_VISIBLE_DEVICES": "0"}).code == 3


def test_a_pipeline_and_a_container_get_no_lost_card_and_say_so(project):
    standins.nvidia(project, 2, lost={0: f"{LOST}GPU0: Unknown Error"}, status=255)
    standins.script(project, "docker", "exit 1")
    project.env["RIGRUN_ENGINE"] = "docker"
    configure(project, 'suites = ["good"]\ndevices = "all"')
    assert "cuda:0 (nvidia-0) was set aside" in " ".join(job(project).summary["notes"])
    start = ("start", "--image=x", "--dry-run")
    for shown in (task(project, *start), job(project, *start[1:])):
        assert f'--gpus="device={uuid(1)}"' in shown.output, shown
    too_many = task(project, *start, "--devices=2")
    assert (too_many.code, "was set aside" in too_many.output) == (3, True), too_many


@pytest.mark.parametrize(
    ("rest", "status", "says"),
    [
        ("WARNING: infoROM is corrupted at gpu 0000:00:04.0", 14, "said: WARNING: infoROM"),
        ("1, [GPU is lost], [GPU is lost], [N/A], [N/A], 580.1", 15, "GPU is lost"),
    ],
)
def test_a_failing_status_that_the_output_explains_costs_no_sound_card(project, rest, status, says):
    rows = f"0, {uuid(0)}, NVIDIA H100, 81559, 4, 580.1\n{rest}"
    standins.tool(project, "nvidia-smi", {"--query-gpu=*": rows}, status)
    result = project.run("rigrun", "devices.list")
    assert (result.code, result.output.count("free"), says in result.output) == (0, 1, True)


def test_a_slice_has_its_own_memory_and_processes(project):
    standins.nvidia(project, 1, slices=["MIG-a", "MIG-b"])
    assert [row[2] for row in table(project)] == ["26 of 40448 MiB", "30026 of 40448 MiB"]
    assert project.run(*WAIT, env={"CUDA_VISIBLE_DEVICES": "MIG-a"}).code == 0
    assert "MIG-b has 30026 of 40448 MiB in use by pid 4242 (trainer)" in project.run(*WAIT).output


@pytest.mark.parametrize(
    ("card", "totals"),
    [("h100", [40448, 20096, 9984, 9984]), ("h200", [71424, 71424, 33280, 16384, 16384])],
)
def test_the_slices_of_real_cards_are_read(project, monkeypatch, card, totals):
    text = capture(f"linux-x86_64__nvidia-{card}-mig__590.48.01.txt")
    printed = dict(re.findall(r"^# \$ nvidia-smi (-[Lq])\n#+\n(.*?)^####", text, re.M | re.S))
    row = "0, GPU-00000000-0000-0000-0000-000000000000, NVIDIA, 81559, 59, 590.48.01"
    standins.tool(project, "nvidia-smi", {"--query-gpu=*": row, **printed})
    monkeypatch.setenv("PATH", project.env["PATH"])
    devices = nvidia.discover({})
    assert [device.total_mib for device in devices] == totals
    loads = nvidia.measure(devices)  # The last report in a capture was made under load.
    assert all(loads[device].used_mib == device.used_mib > 0 for device in devices)
    if card == "h100":
        assert loads[devices[0]].by_pid == {21180: 2296, 21181: 1272, 21198: 7484}
        assert loads[devices[1]].by_pid == {}


def test_ranks_on_slices_get_one_each_and_gloo(project):
    standins.nvidia(project, 1, slices=["MIG-a", "MIG-b"])
    record(project, 1)
    assert project.pytest("--ranks", "2").code == 0
    found = sorted((env["RANK"], env["mask"], env["RIGRUN_BACKEND"]) for env in seen(project))
    assert found == [("0", "MIG-a", "gloo"), ("1", "MIG-b", "gloo")]


def test_several_slices_for_one_process_get_a_note(project):
    standins.nvidia(project, 1, slices=["MIG-a", "MIG-b"])
    record(project, 1)
    assert "may see only the first" not in project.pytest().output
    assert "may see only the first" in project.pytest("--device-count", "2").output


@pytest.mark.parametrize(
    "card", [f"{uuid(0)}, NVIDIA GB10", "[N/A], Orin (nvgpu)", f"{uuid(0)}, NVIDIA Thor"]
)
def test_a_gpu_without_memory_of_its_own_has_the_systems(project, monkeypatch, card):
    answers = {"--query-gpu=uuid*": f"{card.split(',')[0]}, [N/A], [N/A]"}
    answers["--query-gpu=*"] = f"0, {card}, [N/A], [N/A], 580.95"
    standins.tool(project, "nvidia-smi", answers)
    monkeypatch.setenv("PATH", project.env["PATH"])
    (device,) = nvidia.discover({})
    assert device.total_mib == psutil.virtual_memory().total >> 20
    assert 0 < device.used_mib < device.total_mib
    assert 0 < nvidia.measure([device])[device].used_mib < device.total_mib
    assert len(listed(project)) == 1


# Like the driver, this gives each card to one process, until that process ends.
CONTEXT = """
import fcntl, functools, os

@functools.cache
def start():
    for card in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
        try:
            fcntl.flock(os.open(f"card{card}", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            print(card, file=open("refused", "a"), flush=True)
            raise
"""
EXCLUSIVE_TESTS = """
import os, time, pytest, context
{at_import}

@pytest.mark.parametrize("i", range(6))
def test_one(i):
    context.start()
    print(os.environ["CUDA_VISIBLE_DEVICES"], file=open("used", "a"), flush=True)
    while len(set(open("used"))) < 2: time.sleep(0.05)

@pytest.mark.devices(2)
def test_both(): context.start()
"""


@pytest.mark.parametrize(
    ("at_import", "flags"),
    [("", ["--overlap"]), ("context.start()", []), ("context.start()", ["--", "-pxdist", "-n4"])],
    ids=["two suites", "started at import", "under xdist"],
)
def test_an_exclusive_card_never_has_two_processes(project, at_import, flags):
    standins.nvidia(project, 2, modes=dict.fromkeys((0, 1), "Exclusive_Process"))
    project.write("context.py", CONTEXT)
    project.write("conftest.py", "def pytest_runtest_setup(): pass")
    project.write("test_a.py", EXCLUSIVE_TESTS.format(at_import=at_import))
    project.write(
        "rigrun.toml",
        """
        suites = { a = { pytest = [] }, b = { pytest = [] } }
        [defaults]
        workers = 8
        timeout = 60
        health = ["python", "-c", "import context, time; context.start(); time.sleep(0.5)"]
        """,
    )
    result = project.rigrun("run", "a,b" if "--overlap" in flags else "a", *flags)
    assert (result.code, project.lines("refused")) == (0, []), result
    assert set(project.lines("used")) == {"0", "1"}


def test_ranks_cannot_share_an_exclusive_card(project):
    standins.nvidia(project, 1, modes={0: "Exclusive_Process"})
    record(project, 1)
    result = project.pytest("--ranks", "2", "--share-devices")
    assert (result.code, seen(project)) == (3, [])
    assert "takes one process at a time" in result.output
