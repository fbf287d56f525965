"""Waiting for idle devices."""

from support import standins
from support.harness import wait_for
from support.standins import uuid


def test_devices_wait_honours_the_threshold_and_names_the_process(project):
    wait = ("rigrun", "devices.wait", "--timeout", "0.3", "--interval", "0.1")
    standins.nvidia(project, 2, used={1: 40000}, apps=f"{uuid(1)}, 4242, trainer")
    busy = project.run(*wait)
    assert busy.code == 3
    assert "cuda:1 has 40000 of 81559 MiB in use by pid 4242 (trainer)" in busy.output
    assert project.run(*wait, "--max-memory", "50").code == 0
    assert project.run(*wait, "--count", "1").code == 0
    standins.nvidia(project, 2, used={1: "[N/A]"})
    assert project.run(*wait).code == 3

    waiting = project.start("rigrun", "devices.wait", "--interval", "0.1")
    wait_for(lambda: "waiting" in waiting.output)
    standins.nvidia(project, 2)
    assert waiting.finish().code == 0
