"""Workers that share devices."""

import itertools

from support import standins
from support.devices import record, seen


def test_several_workers_share_a_device_each_pinned_before_import(project):
    standins.nvidia(project, 4)
    record(project, 24, 0.3)
    assert project.pytest("--workers", "4", env={"CUDA_VISIBLE_DEVICES": "3,1"}).code == 0
    workers = {env["RIGRUN_WORKER"]: env["mask"] for env in seen(project)}
    assert sorted(workers.values()) == ["1", "1", "3", "3"]


def test_jobs_of_every_width_run_together_and_alone_means_alone(project):
    standins.nvidia(project, 4)
    marks = [*["devices(1)"] * 8, "devices(2)", "devices(2)", "devices(4)", "alone", "devices(5)"]
    body = "started = time.time(); time.sleep(0.3); note({!r}, started)"
    project.write(
        "test_a.py",
        "import json, os, time, pytest\n"
        "def note(mark, started):\n"
        "    row = [mark, os.environ['CUDA_VISIBLE_DEVICES'].split(','), started, time.time()]\n"
        "    with open('seen', 'a') as file: file.write(json.dumps(row) + '\\n')\n"
        + "".join(
            f"@pytest.mark.{m}\ndef test_{i}(): {body.format(m)}\n" for i, m in enumerate(marks)
        ),
    )
    # Three workers lease three devices at first, which is too few for the widest test.
    result = project.pytest("--workers", "3", "--", "--strict-markers")
    assert (result.code, result.counts["passed"], result.found("missing")) == (1, 12, ["test_12"])
    assert "needs 5 devices" in result.case("test_12").message
    uses = seen(project)
    assert uses[0][0] == "devices(4)"
    assert all(len(devices) == (1 if m == "alone" else int(m[-2])) for m, devices, _, _ in uses)
    for one, other in itertools.combinations(uses, 2):
        assert not (one[2] < other[3] and other[2] < one[3] and set(one[1]) & set(other[1]))


def test_out_of_memory_on_a_shared_device_is_tried_alone_before_it_is_blamed(project):
    standins.nvidia(project, 1)
    project.write(
        "test_a.py",
        """
        import os, time
        def test_neighbour():
            open("crowded", "w").close()
            while not os.path.exists("tried"): time.sleep(0.05)
            time.sleep(1)
            os.remove("crowded")
        def test_large():
            if not os.path.exists("tried"):
                while not os.path.exists("crowded"): time.sleep(0.05)
            open("tried", "w").close()
            if os.path.exists("crowded"): raise RuntimeError("CUDA out of memory")
        def test_too_large(): raise RuntimeError("CUDA out of memory")
        """,
    )
    result = project.pytest("--workers", "3", "--timeout", "60")
    assert (result.found("new"), result.found("flaky")) == (["test_too_large"], [])
    assert "test_large ran out of memory on a shared device, and ran again alone" in result.output
