"""`--history`, as several machines use it."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

from rigrun.config.upload import Upload
from rigrun.history import archive, record
from rigrun.history.archive import Archive
from support import kit, standins
from support.faults import write
from support.harness import Project, contents

SECRET = "hunter2-hunter2"
TESTS = f"""
import os, pytest
def test_broken(): assert {{works}}
def test_flaky(): assert not os.environ.get("UNLUCKY")
@pytest.mark.parametrize("word", ["{SECRET}"])
def test_secret(word): assert not os.environ.get("UNLUCKY"), word
"""


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def marks(summary):
    return {re.split("::|[.]", f["test"])[-1]: f.get("history") for f in summary["new"]}


def test_a_pull_request_is_told_what_the_base_branch_has_seen_and_adds_nothing(project):
    store = project.path.parent / "store"
    project.env["API_TOKEN"] = SECRET
    project.write("rigrun.toml", '[defaults]\nhistory = "../store"\n[suites.a]\npytest = []')
    kit.git(project.path, "init", "-q", "--initial-branch=main")
    commits, stored = [], {}
    for number, works in enumerate([True, False, False]):
        commits.append(
            kit.commit(project.path, {"test_a.py": TESTS.format(works=works) + "#" * number})
        )
        project.rigrun("run", "a", env={"UNLUCKY": "yes" * (number == 1)})
        before, stored = stored, files(store)
        assert before.items() < stored.items()
    first = json.loads(stored[min(stored)])
    where = {"commit": commits[0], "branch": "main", "host": socket.gethostname(), "device": "cpu"}
    assert (first["format"], len(stored)) == (1, 3)
    assert where.items() <= first["stamp"].items()
    assert SECRET not in repr(stored)

    page = project.bin / "step.md"
    request = kit.github(project, base={"ref": "main"}) | {"GITHUB_STEP_SUMMARY": str(page)}
    result = project.rigrun("run", "a", env=request | {"UNLUCKY": "yes"})
    since, rate = f"also fails on the base branch since {commits[1]}", "failed 1 of the last 3 runs"
    expected = {"test_flaky": [rate], "test_secret[***]": [rate]}
    expected["test_broken"] = [since, "failed 2 of the last 3 runs"]
    assert (result.code, marks(result.summary), files(store)) == (1, expected, stored), result
    for view in (result.output, page.read_text(), project.read("out/report.html")):
        assert since in view
        assert rate in view
    for source in ("out/journal.jsonl", "out/junit.xml"):
        again = project.rigrun("report.gate", source, out="gated")
        assert (again.code, marks(again.summary)) == (1, expected), again

    shown = project.run("rigrun", "history.show", "--only", "test_a.py::test_broken")
    assert (
        f"failed 2 of the last 3 runs; fails on the base branch since {commits[1]}" in shown.output
    )
    assert all(commit[:12] in shown.output for commit in commits)
    assert project.run("rigrun", "history.show", "--only", "test_nonesuch").code == 2


def test_a_new_runner_elsewhere_knows_what_tests_need_but_not_what_failed(project, tmp_path):
    other = Project(tmp_path / "other")
    for machine in (project, other):
        standins.nvidia(machine, 2)
        write(
            machine,
            "test_a.py",
            "def test_fails(): assert 0",
            "def test_two():",
            "    ran('two')",
            "    if ',' not in os.environ['CUDA_VISIBLE_DEVICES']: pytest.skip('needs 2 GPUs')",
        )
    project.pytest("--history", "store")
    assert project.lines("ran") == ["two", "two"]
    assert "test_a.py::test_two" in project.run("rigrun", "history.show").output
    stored = files(shutil.copytree(project.path / "store", other.path / "copy"))
    result = other.pytest("--history", "copy", "--history-read-only", "--last-failed")
    assert result.outcomes == {"test_fails": "failed", "test_two": "passed"}, result
    assert (other.lines("ran"), files(other.path / "copy")) == (["two"], stored)
    local = other.run("rigrun", "history.show", "--history", "none")
    assert "failed:\n  test_a.py::test_fails" in local.output


def test_shards_of_a_pipeline_divide_alike_though_one_has_written_first(project):
    write(project, "test_a.py", *(f"def test_{n}(): time.sleep({n == 0:d} / 5)" for n in range(6)))
    kit.configure(project, 'suites = ["a"]\nhistory = "store"', "[suites.a]\npytest = []")
    for index in (1, 2):
        kit.job(project, "--shard", f"{index}/2", out=f"out/{index}")
    assert len(files(project.path / "store")) == 2
    gated = project.rigrun("report.gate", "out", out="gated")
    assert (gated.code, gated.counts["passed"]) == (0, 6), gated


def test_damage_costs_one_note_and_what_is_not_ours_is_left_alone(project):
    project.write("test_a.py", "def test_a(): assert 0")
    project.pytest("--history", "store")
    ((path, good),) = files(project.path / "store").items()
    later = good.replace(b'"format":1', b'"format":2')
    absurd = good[:-1] + b',"demands":{"test_a.py::test_a":{"host_mib":1%s}}}' % (b"0" * 400)
    for number, content in enumerate([good[:40], b"\x1f\x8bnoise", later, b"[" * 100_000, absurd]):
        path.with_name(f"29990101T00000{number}.json").write_bytes(content)
    for number in range(archive.KEPT):
        path.with_name(f"20000101T000000-{number:04}.json").write_bytes(good)
    foreign = project.write(path.with_name("0-notes.json"), "{}")
    result = project.pytest("--history", "store")
    (note,) = (note for note in result.summary["notes"] if "history" in note)
    assert "passed over 5 records" in note
    assert (result.code, marks(result.summary)) == (
        1,
        {"test_a": ["failed 50 of the last 50 runs"]},
    )
    left = sorted(files(project.path / "store"))
    assert (len(left), left[0], left[1].name[-9:]) == (archive.KEPT + 1, foreign, "0007.json")


@pytest.mark.parametrize("fault", ["a file", "refuses", "hangs"])
def test_a_store_that_cannot_be_reached_costs_one_note(project, only_our_servers, fault):
    project.write("test_a.py", "def test_a(): pass")
    address = "test_a.py" if fault == "a file" else "s3://bucket/history"
    limit = "shared._SECONDS = 0.5" if fault == "hangs" else "pass"
    program = f"from rigrun import cli; from rigrun.history import shared; {limit}; cli.main()"
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if fault == "hangs":
            server.listen()
        project.env |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": SECRET}
        project.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        argv = (sys.executable, "-c", program, "pytest", "--out", "out", "--history", address)
        result = project.start(*argv).finish(60)
    (note,) = (note for note in result.summary["notes"] if "history" in note)
    assert (result.code, result.output.count(note)) == (0, 1), result
    assert "not read and not written" in note


@pytest.mark.parametrize(
    "address", [f"s3://key:{SECRET}@bucket", f"az://b/c?sig={SECRET}", "s4://b", "file://relative"]
)
def test_a_wrong_address_is_refused_and_not_repeated(project, address):
    result = project.pytest("--history", address)
    assert (result.code, "history: " in result.output) == (2, True), result
    assert SECRET not in "".join([result.output, *contents(project.path)])


WRITER = """
import sys, time
from rigrun.config.upload import Upload
from rigrun.history.archive import Archive
from rigrun.history.record import Record, Stamp
visit = Archive(Upload(sys.argv[1]), 60, set())
print(flush=True), input()
for number in range(10):
    visit.add(Record(1, "cell", Stamp(f"{sys.argv[2]}-{number}", 1e9), {"test": 1}))
    visit.prune("cell")
"""


def test_eight_writers_at_once_lose_no_record_on_s3(project, bucket):
    """Their records have one time, branch and host, and they start at one signal."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": project.env}
    argv = [sys.executable, "-c", WRITER, "s3://logs/eight"]
    writers = [subprocess.Popen([*argv, str(number)], **pipes) for number in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n"), writer.stdin.flush()
    assert [writer.communicate(timeout=90) and writer.returncode for writer in writers] == [0] * 8
    runs = sorted(json.loads(data)["stamp"]["run"] for data in bucket.read("eight").values())
    assert runs == [f"{writer}-{number}" for writer in range(8) for number in range(10)]

    project.write("test_a.py", "def test_a(): assert 0")
    results = [project.pytest("--history", "s3://logs/eight") for _ in range(2)]
    assert marks(results[1].summary) == {"test_a": ["failed 1 of the last 1 run"]}, results[1]
    shown = project.run("rigrun", "history.show").output
    assert "cell: 80 runs" in shown
    assert "-cpu: 2 runs" in shown


def test_a_large_record_is_compressed_and_one_that_is_deleted_meanwhile_is_no_fault(tmp_path):
    unreadable = set()
    visit = Archive(Upload(str(tmp_path)), 60, unreadable)
    tests = {f"tests/test_ops.py::test_op[{number}]": 0.001 for number in range(20_000)}
    large = record.Record(1, "a/b", record.Stamp("run", 1e9), tests)
    visit.add(large)
    ((folder,), (data,)) = visit.folders(), files(tmp_path).values()
    assert list(visit.read(folder, ["20000101T000000.json", *visit.names(folder)])) == [large]
    assert (unreadable, len(data) < 100_000) == (set(), True)
