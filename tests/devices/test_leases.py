"""Two runs never hold one device."""

import itertools
import json
import os

import psutil

from support import standins
from support.devices import hold, record, seconds_waited, seen
from support.faults import write
from support.harness import need, wait_for
from support.standins import uuid


def test_a_card_is_busy_while_one_of_its_tiles_is_leased(project):
    standins.intel(project, cards=1, tiles=2)
    holder = hold(project, ZE_AFFINITY_MASK="1")
    record(project, 1, variable="ZE_AFFINITY_MASK")
    assert project.pytest("--wait", "1", "--", "test_a.py").code == 0
    assert project.pytest("--wait", "1", env={"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}).code == 3
    project.write("release")
    assert holder.finish().code == 0


def test_only_inherit_mask_false_reaches_past_the_mask_and_it_still_leases(project):
    standins.nvidia(project, 2)
    record(project, 1)
    project.write("rigrun.toml", "[suites.s]\npytest = []\ndevice_count = 2\ninherit_mask = false")
    assert project.rigrun("run", "s", env={"CUDA_VISIBLE_DEVICES": "1"}).code == 0
    (env,) = seen(project)
    assert (env["mask"], env["RIGRUN_LEASES"]) == ("0,1", f"{uuid(0)},{uuid(1)}")


def test_two_runs_on_eight_devices_never_share_one_or_leave_the_mask(project):
    standins.nvidia(project, 8)
    record(project, 12, 0.5)
    masks = {"a": "0,1,2,3,4,5", "b": "6,5,4,3,2"}
    flags = {"a": ("--workers", "3"), "b": ("--workers", "2", "--device-count", "2")}
    runs = [
        project.start(
            *("rigrun", "pytest", "--out", name, *flags[name]),
            env={"CUDA_VISIBLE_DEVICES": mask, "RUN": name},
        )
        for name, mask in masks.items()
    ]
    assert [run.finish().code for run in runs] == [0, 0]
    uses = [(env["RUN"], set(env["mask"].split(",")), *env["span"]) for env in seen(project)]
    assert len(uses) == 24
    assert all(devices <= set(masks[run].split(",")) for run, devices, _, _ in uses)
    for one, other in itertools.combinations(uses, 2):
        at_once = one[2] < other[3] and other[2] < one[3]
        assert not (at_once and one[0] != other[0] and one[1] & other[1])


def test_waiting_is_bounded_names_the_holder_and_holds_nothing_meanwhile(project):
    standins.nvidia(project, 2)
    holder = hold(project, CUDA_VISIBLE_DEVICES="1")
    record(project, 1)
    both = ("rigrun", "pytest", "--device-count", "2", "--out", "both")
    refused = project.run(*both, "--wait", "1", "--", "test_a.py")
    assert refused.code == 3
    assert f"cuda:1 is held by pid {holder.process.pid} " in refused.output
    assert seconds_waited(project.path / "both") >= 1

    waiter = project.start(*both, "--", "test_a.py")
    wait_for(lambda: "waiting" in waiter.output)
    assert project.pytest("--wait", "30", "--", "test_a.py").code == 0
    holder.process.kill()
    holder.finish()
    assert waiter.finish().code == 0
    assert [env["mask"] for env in seen(project)] == ["0", "0,1"]


def test_a_lease_lasts_until_the_last_process_on_the_device_ends(project):
    standins.nvidia(project, 1)
    write(
        project,
        "test_a.py",
        "def test_forks():",
        " agent = os.getppid()",
        " if not os.fork(): ran(f'{agent} {os.getpid()}')",
        " time.sleep(600)",
    )
    holder = project.start("rigrun", "pytest", "--out", "out")
    agent, child = map(psutil.Process, map(int, wait_for(lambda: project.lines("ran"))[0].split()))
    # With both of these dead, nobody is left to end the test's child.
    psutil.Process(holder.process.pid).suspend()
    agent.kill()
    holder.process.kill()
    holder.finish()
    try:
        assert "leased by" in project.run("rigrun", "devices.list").output
    finally:
        child.kill()
    assert project.run("rigrun", "devices.wait", "--interval", "0.1").code == 0


def test_a_lease_holds_against_another_user(project):
    need(os.geteuid() == 0, "root, to act as a second user")
    standins.nvidia(project, 1)
    holder = hold(project)
    (lock,) = (project.path.parent / "locks").iterdir()
    assert (lock.stat().st_mode & 0o777, lock.parent.stat().st_mode & 0o1777) == (0o666, 0o1777)
    attempt = (
        "sh",
        "-c",
        f"cd ../locks && exec setpriv --reuid 65534 flock -n -E 75 {lock.name} true",
    )
    assert project.run(*attempt).code == 75
    project.write("release")
    holder.finish()
    assert project.run(*attempt).code == 0


def test_a_nested_rigrun_inherits_its_parents_lease(project):
    standins.nvidia(project, 2)
    record(project, 1)
    inner = ["rigrun", "pytest", "--wait", "1", "--out", "inner"]
    project.write("rigrun.toml", f"[suites.outer]\ncommand = {json.dumps(inner)}")
    assert project.rigrun("run", "outer", env={"CUDA_VISIBLE_DEVICES": "1"}).code == 0
    assert [env["mask"] for env in seen(project)] == ["1"]


def test_devices_that_a_run_has_no_more_use_for_are_given_back(project):
    standins.nvidia(project, 4)
    write(project, "long/test_long.py", "def test_long(): open('began', 'w'); until('end')")
    long = project.start("rigrun", "pytest", "--workers", "4", "--out", "long-out", "--", "long")
    project.wait_for("began")
    record(project, 1)
    result = project.pytest("--device-count", "3", "--wait", "30", "--", "test_a.py")
    project.write("end")
    assert (result.code, long.finish().code, seen(project)[0]["mask"]) == (0, 0, "1,2,3"), result


def test_a_wide_job_that_was_overtaken_has_the_next_turn(project):
    standins.nvidia(project, 2)
    write(project, "test_b.py", "def test_b(): ran(os.environ['AS']); until(os.environ['AS'])")

    def start(name, *flags, **env):
        argv = ("rigrun", "pytest", "--out", f"out-{name}", "--workers", "1", *flags)
        return project.start(*argv, env={"AS": name, **env})

    first = start("first")
    wait_for(lambda: project.lines("ran"))
    wide = start("wide", "--device-count", "2")
    wait_for(lambda: "waiting" in wide.output)
    second = start("second")
    wait_for(lambda: f"pid {second.process.pid} " in wide.output)
    project.write("first")
    assert first.finish().code == 0
    late = start("late")
    wait_for(lambda: "waiting" in late.output)  # although a device is free
    for name in ("second", "wide", "late"):
        project.write(name)
    assert [run.finish().code for run in (second, wide, late)] == [0, 0, 0]
    assert project.lines("ran") == ["first", "second", "wide", "late"]
