"""Test files that record and hold the devices that they are given."""

import json

from support.harness import wait_for

RECORD = """
import json, os, time, pytest
AT_IMPORT = os.environ.get("{variable}")

@pytest.mark.parametrize("i", range({count}))
def test_record(i):
    assert os.environ["{variable}"] == AT_IMPORT
    started = time.time()
    time.sleep({seconds})
    seen = dict(os.environ, mask=AT_IMPORT, span=[started, time.time()])
    with open("seen", "a") as file: file.write(json.dumps(seen) + "\\n")
"""
HOLD = """
import os, time
def test_hold():
    open("holding", "w").close()
    while not os.path.exists("release"): time.sleep(0.05)
"""


def record(project, count=4, seconds=0.0, variable="CUDA_VISIBLE_DEVICES"):
    project.write("test_a.py", RECORD.format(count=count, seconds=seconds, variable=variable))


def seen(project):
    return [json.loads(line) for line in project.lines("seen")]


def hold(project, **env):
    project.write("held/test_hold.py", HOLD)
    argv = ("rigrun", "pytest", "--device-count", "all", "--out", "holder", "--", "held")
    running = project.start(*argv, env=env, out="holder")
    wait_for((project.path / "holding").exists)
    return running
