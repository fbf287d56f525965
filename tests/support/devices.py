"""Test files that record and hold the devices that they are given."""

import json
import re

import pytest

from support.harness import ROOT, wait_for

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


def capture(name):
    """A vendor tool's real output. It is kept beside the project, since it is other people's."""
    path = ROOT.parent / "shared/captures" / name
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path.read_text()


def table(project, *flags, **env):
    """The rows of `devices.list`, as their cells."""
    result = project.run("rigrun", "devices.list", *flags, env=env)
    assert result.code == 0, result
    rows = (line for line in result.output.splitlines() if re.match(r"\w+:\S", line))
    return [re.split(r"  +", row) for row in rows]


def listed(project, *flags, **env):
    """Each visible device's spelling and UUID."""
    return [(row[0].partition(":")[2], row[3]) for row in table(project, *flags, **env)]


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


def seconds_waited(out):
    """For devices, by the journal in that folder."""
    events = map(json.loads, (out / "journal.jsonl").read_text().splitlines())
    return sum(event.get("seconds", 0) for event in events if event.get("kind") == "devices")
