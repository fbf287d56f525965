"""What is concluded from a test's results."""

import random

import pytest

from rigrun.base.rates import Rate
from rigrun.history import checkout, marks, record, trends
from rigrun.history.record import Record, Stamp
from rigrun.history.table import Table
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.results.history import History
from support import kit


def table_of(outcomes, commits=None, hosts=None, seconds=None, **columns):
    """A run for each letter: the test `t` Passed, Failed, was Skipped, or passed on a Retry."""
    table = Table()
    for n, letter in reversed(list(enumerate(outcomes))):
        facts = {name: values[n] for name, values in columns.items()}
        facts |= {"commit": commits[n] if commits else f"c{n}", "host": hosts[n] if hosts else ""}
        stamp = Stamp(str(n), n, **{"branch": "m"} | facts)
        failed, flaky, skipped = ({"t": ""} if letter == each else {} for each in "FRS")
        table.add(Record(1, "", stamp, {"t": seconds[n] if seconds else 1}, failed, flaky, skipped))
    return table


@pytest.mark.parametrize(
    ("outcomes", "facts", "since"),
    [
        ("PFPFSF", {}, "c3"),
        ("FFP", {}, ""),
        ("PFR", {}, ""),
        ("PFF", {"branch": "mxx"}, ""),
        ("PFP", {"branch": "mmx"}, "c1"),
        ("PF", {"modified": [False, True]}, ""),
        ("PFP", {"commits": "aba"}, "b"),  # The old commit's job was run again.
        ("PPF", {"commits": "aaa"}, ""),
        ("PFFF", {"commits": "aaaa"}, "a"),
    ],
)
def test_a_failure_on_the_base_branch_is_dated_by_its_first_commit(outcomes, facts, since):
    assert marks.failing_since(table_of(outcomes, **facts).results("t"), "m") == since


def test_a_break_keeps_its_commit_when_its_first_records_are_out_of_reach():
    table = Table()
    table.add(Record(1, "", Stamp("1", 1, "new", "m"), {"t": 1}, {"t": "old"}))
    assert marks.of(table.results("t"), "m")[0] == "also fails on the base branch since old"


def test_only_the_last_fifty_runs_that_ran_the_test_count():
    results = table_of("FFFF" + "FSRS" + "P" * 48).results("t")
    assert marks.of(results, "m") == ("failed 2 of the last 50 runs",)
    assert marks.of(table_of("F" + "P" * 50).results("t"), "m") == ()


def test_a_record_has_what_ran_and_takes_mixed_rounds_for_flaky():
    cases = [
        Case("always", "", "", "failed", rate=Rate(3, 3)),
        Case("sometimes", "", "", "failed", rate=Rate(1, 3)),
        Case("retried", "", "", "passed", earlier=("no",)),
        Case("cancelled", "", "", "errored", fault="cancelled"),
    ]
    made = record.of(Run(Header("cell"), cases=cases), Stamp("", 0), History(), {"always": "c1"})
    assert (made.failed, made.flaky) == ({"always": "c1"}, {"sometimes", "retried"})
    assert "cancelled" not in made.tests


def test_a_file_that_did_not_import_has_passed_once_its_tests_have_run():
    table = Table({"d/a.py", "d"}, ["d/a.py", "d"])
    table.add(Record(1, "", Stamp("2", 2, "c2", "m"), {"d/a.py::t": 1}))
    table.add(Record(1, "", Stamp("1", 1, "c1", "m"), {"d/a.py": 0}, {"d/a.py": ""}))
    assert marks.of(table.results("d/a.py"), "m") == ("failed 1 of the last 2 runs",)
    assert len(table.results("d")) == 2


@pytest.mark.parametrize(
    ("outcomes", "commits", "flaky"),
    [
        ("PPFPPPPFPP", None, True),
        ("PFFFFPFFFPFFF", None, True),
        ("PPRPP", None, True),
        ("PFP", "abb", True),
        ("PFP", "abc", False),
        ("PPPFPPPF", None, True),
        ("PPPFFFPPPFFFPPP", "a" * 15, True),
        ("PF", None, False),
        ("PPFFFFPPP", "a" * 9, False),
        ("PPPFFFPPPPFFFPP", None, False),
        ("PFFFF", None, False),
    ],
)
def test_a_test_that_was_broken_and_then_fixed_is_not_flaky(outcomes, commits, flaky):
    assert bool(trends.flakiness(table_of(outcomes, commits).results("t"))) == flaky


@pytest.mark.parametrize(
    ("seconds", "facts", "found"),
    [
        ([1, 1, 1, 1, 3, 3, 3], {}, (1, 3, "c4")),
        ([1, 1, *[2] * 3], {}, (1, 2, "c2")),
        ([1, 1, 1, 1, 1, 9], {}, None),
        ([1, 1, 4, 1, 5, 1, 1, 4, 4], {}, None),
        ([0.01, 0.01, 0.01, 0.05, 0.05, 0.05], {}, None),
        ([1, 1, 1, 3, 3, 3], {"model": "aaabbb"}, None),
    ],
)
def test_a_slowdown_lasts_and_is_not_that_of_another_device(seconds, facts, found):
    slow = trends.slowdown(table_of("P" * len(seconds), seconds=seconds, **facts).results("t"))
    assert (slow and (slow.before, slow.now, slow.since.commit)) == found


@pytest.mark.parametrize(
    ("outcomes", "hosts", "commits", "blamed"),
    [
        ("PPF" * 5, "abc" * 5, None, ["c"]),
        ("P" * 5 + "F" * 5, "a" * 5 + "b" * 5, "x" * 10, ["b"]),
        ("PPPP" + "F" * 6 + "PPPP", "aaaa" + "b" * 6 + "aaaa", None, []),  # b got the bad commits.
        ("PPF", "abc", None, []),
        ("PF" * 5, "a" * 10, None, []),
    ],
)
def test_a_host_is_blamed_only_for_what_passes_elsewhere(outcomes, hosts, commits, blamed):
    assert [found.host for found in trends.bad_hosts(table_of(outcomes, commits, hosts))] == blamed


def test_a_test_that_is_flaky_everywhere_seldom_gets_a_host_blamed():
    blamed = 0
    for seed in range(100):
        chance = random.Random(seed)
        hosts = chance.choices("abcd", [8, 4, 2, 1], k=80)
        table = table_of(chance.choices("PPPF", k=80), hosts=hosts)
        blamed += any(trends.bad_hosts(table))
    assert blamed <= 8


@pytest.mark.parametrize(
    ("env", "base", "pull_request"),
    [
        ({}, "main", False),
        ({"PR_ID": "0", "RIGRUN_BASE": "origin/dev"}, "dev", False),
        ({"PR_ID": "7"}, "main", True),
        ({"GITHUB_EVENT_NAME": "pull_request", "GITHUB_BASE_REF": "v2"}, "v2", True),
        ({"CI_PIPELINE_SOURCE": "push", "CI_DEFAULT_BRANCH": "dev"}, "dev", False),
        ({"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "v2"}, "v2", True),
        ({"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "false"}, "main", False),
        ({"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "7"}, "main", True),
    ],
)
def test_each_service_tells_a_pull_request_and_its_base(
    project, monkeypatch, env, base, pull_request
):
    monkeypatch.setattr("os.environ", project.env | env)
    found = checkout.find(project.path, project.out)
    assert (found.bases[0], found.pull_request) == (base, pull_request)


def test_uncommitted_changes_count_unless_they_are_our_reports(project, monkeypatch):
    monkeypatch.setattr("os.environ", project.env)
    kit.commit(project.path, {"a.py": "", "out/junit.xml": ""})
    for name, modified in (("out/junit.xml", False), ("a.py", True)):
        project.write(name, "changed")
        assert checkout.find(project.path, project.out).modified == modified
