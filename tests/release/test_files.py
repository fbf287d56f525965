"""Files that the release wrote or read open whole. regenerate.py says how each was made."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from release import kit

KNOWN = ["test_known[1]", "test_known[2]", "test_known_crash"]
MIXED = {
    "new": ["test_expired", "test_fails"],
    "known": KNOWN,
    "fixed": ["test_fixed"],
    "flaky": ["test_flaky"],
}
CUT_SHORT = {"missing": ["test_after", "test_waits"]}
# Exit code, verdict, (passed, failed, errored, skipped) and findings.
RUNS = {
    "passed": (0, "passed", (4, 0, 0, 0), {}),
    "mixed": (1, "failed", (3, 4, 1, 1), MIXED),
    "excused": (0, "passed", (0, 2, 1, 0), {"known": KNOWN}),
    "with-torch": (0, "passed", (0, 1, 0, 0), {"known": ["test_fails"]}),
    "regressed": (1, "failed", (4, 0, 0, 0), {}),
    "uncollected": (1, "failed", (4, 0, 1, 0), {"new": ["check_unimportable"]}),
    "teardown-error": (1, "failed", (0, 0, 1, 0), {"new": ["test_teardown"]}),
    "crash-at-exit": (1, "failed", (1, 0, 1, 0), {"new": ["worker-1 exit"]}),
    "too-few": (1, "failed", (4, 0, 0, 0), {}),
    "over-time": (1, "failed", (1, 0, 2, 0), {"new": ["test_waits"], "missing": ["test_after"]}),
    "wrong-usage": (2, "broken", (0, 0, 0, 0), {}),
    "machine-fault": (3, "broken", (0, 0, 0, 0), {}),
    "sigint": (130, "cancelled", (1, 0, 2, 0), CUT_SHORT),
    "sigterm": (143, "cancelled", (1, 0, 2, 0), CUT_SHORT),
    "shards": (0, "passed", (4, 0, 0, 0), {}),
    "several": (1, "failed", (7, 4, 1, 1), MIXED),
}


@pytest.fixture(autouse=True)
def _released_files(project):
    shutil.copytree(kit.WRITTEN, project.path, dirs_exist_ok=True)


def gate(project, *args):
    return project.rigrun("report.gate", *args)


def judgement(result):
    assert (result.out / "summary.json").exists(), result
    counts = tuple(result.counts[key] for key in ("passed", "failed", "errored", "skipped"))
    assert result.counts["total"] == sum(counts)
    findings = kit.findings(result.summary)
    findings.pop("order_dependent", None)  # Only a journal holds it.
    return result.code, result.summary["verdict"], counts, findings


def only_journals(project, run):
    for path in (project.path / run).rglob("*.*"):
        if path.is_file() and path.name != "journal.jsonl":
            path.unlink()
    return run


@pytest.mark.parametrize("run", RUNS)
def test_a_junit_file_is_judged_as_its_run_was(project, run):
    files = "shards/*/junit.xml" if run == "shards" else f"{run}/junit.xml"
    code, verdict, counts, findings = RUNS[run]
    # It holds the failures that were excused, but not the entries that no test needed.
    findings = {kind: tests for kind, tests in findings.items() if kind != "fixed"}
    assert judgement(gate(project, files)) == (code, verdict, counts, findings)


@pytest.mark.parametrize("run", RUNS)
def test_a_journal_is_judged_as_its_run_was(project, run):
    policy = ("--known", "known.toml", "--baseline", "rigrun-baseline.json")
    assert judgement(gate(project, only_journals(project, run), *policy)) == RUNS[run]


def test_a_journal_keeps_its_header_its_exclusions_and_each_failures_text(project):
    result = gate(project, only_journals(project, "mixed"), "--known", "known.toml")
    released = json.loads((kit.WRITTEN / "mixed/summary.json").read_text())
    header = released["cells"][0]["header"]
    del header["format"]
    assert header.items() <= result.summary["cells"][0]["header"].items()
    assert result.summary["excluded"] == 2
    assert result.found("order_dependent") == ["test_flaky"]
    assert result.summary["known"][0].items() >= released["known"][0].items()
    assert "größer als 1" in result.case("test_fails").message
    assert "check_mixed.py:" in result.case("test_fails").text


@pytest.mark.parametrize("path", ["killed", "killed/journal.jsonl", "pipeline-killed"])
def test_a_killed_runs_journal_fails_and_keeps_its_results(project, path):
    assert judgement(gate(project, path)) == (1, "failed", (1, 0, 2, 0), CUT_SHORT)


@pytest.mark.parametrize("file", ["journal.jsonl", "junit.xml"])
@pytest.mark.parametrize(
    ("run", "crash", "code"),
    [("uncollected", "true", 1), ("teardown-error", "false", 1), ("teardown-error", "true", 0)],
)
def test_an_error_is_still_of_its_kind_when_a_known_failure_is_tried(
    project, file, run, crash, code
):
    project.write("any.toml", f'[[known]]\ntest = "*"\nreason = "Anything"\ncrash = {crash}')
    assert gate(project, f"{run}/{file}", "--known", "any.toml").code == code


@pytest.mark.parametrize("path", ["several", "pipeline", "pipeline/junit.xml"])
def test_merged_reports_count_each_cell_once(project, path):
    result = gate(project, path, "--known", "known.toml")
    assert judgement(result)[1:] == RUNS["several"][1:]
    assert sorted(cell["header"]["suite"] for cell in result.summary["cells"]) == ["green", "mixed"]


def test_a_pipeline_whose_set_up_failed_is_still_broken(project):
    expected = (3, "broken", (0, 0, 1, 0), {"missing": ["green"]})
    assert judgement(gate(project, "pipeline-set-up-failed")) == expected


@pytest.mark.parametrize("path", ["pipeline-skipped/junit.xml", "pipeline/journal.jsonl"])
def test_a_pipelines_file_without_tests_is_not_refused(project, path):
    """The release's verdict on these is wrong, so none is pinned."""
    assert judgement(gate(project, path))[1] != "broken"


@pytest.mark.parametrize("file", ["journal.jsonl", "junit.xml"])
def test_a_shard_fails_without_the_other(project, file):
    assert judgement(gate(project, f"shards/1/{file}")) == (1, "failed", (2, 0, 0, 0), {})


@pytest.mark.parametrize(
    ("loss", "throughput", "status"), [("2.29", "96", "matched"), ("2.31", "94", "regressed")]
)
def test_baselines_hold_with_their_rules(project, loss, throughput, status):
    result = project.rigrun("run", "green", env={"LOSS": loss, "THROUGHPUT": throughput})
    metrics = {m["metric"]: (m["baseline"], m["status"]) for m in result.summary["metrics"]}
    assert metrics == {"loss": (2, status), "throughput": (100, status)}
    assert result.code == (0 if status == "matched" else 1)


def test_an_update_of_the_baselines_keeps_the_rules(project):
    expected = json.loads(project.read("rigrun-baseline.json"))
    expected["values"]["green on NVIDIA H100, torch none"]["check_green.test_metrics"]["loss"] = 3
    assert project.rigrun("run", "green", "--update-baseline", env={"LOSS": "3"}).code == 0
    assert expected.items() <= json.loads(project.read("rigrun-baseline.json")).items()


def test_durations_give_the_slow_test_a_shard_of_its_own(project):
    flags = ("--shard", "1/2", "--durations-file", "mixed/durations.json", "--retries", "0")
    ran = project.rigrun("run", "mixed", *flags).outcomes
    assert len(ran) == (1 if "test_slow" in ran else 8)


def test_history_names_the_last_failures_and_keeps_its_durations(project):
    assert project.rigrun("run", "mixed", "--", "-k", "fixed").code == 0
    (history,) = Path(project.env["RIGRUN_CACHE_DIR"], "history").glob("*.json")
    shutil.copy(kit.WRITTEN / "history.json", history)
    released, slow = json.loads(history.read_text()), "check_mixed.py::test_slow"

    result = project.rigrun("run", "mixed", "--last-failed", "--retries", "0")
    assert sorted(result.outcomes) == MIXED["new"] + KNOWN
    assert json.loads(history.read_text())["durations"][slow] == released["durations"][slow]


def test_lists_leave_tests_out_or_keep_only_them(project):
    suite = '[suites.kept]\npytest = ["{listed_files}"]\ninclude = ["exclude.txt", "skips.py"]'
    project.write("rigrun.toml", suite)
    result = project.rigrun("run", "kept", "--device", "cpu", "--workers", "1")
    assert sorted(result.outcomes) == ["test_conv_complex32", "test_listed"], result
    assert result.summary["excluded"] == 13


def test_a_run_into_a_released_folder_replaces_its_files_and_no_others(project):
    logs = list(project.path.glob("mixed/logs/*"))
    for path in (*logs, "mixed/report.html", "mixed/notes.txt", "mixed/logs/own.log"):
        project.write(path, "from before")
    result = project.rigrun("run", "green", out="mixed")
    assert judgement(result) == RUNS["passed"]
    texts = {path.name: path.read_text() for path in result.out.rglob("*.*")}
    assert {name for name in texts if "from before" in texts[name]} == {"notes.txt", "own.log"}
    assert [name for name in texts if "check_mixed" in texts[name]] == []


def shape(value, path=""):
    """The path of each value in a JSON document, with its type. Seconds may be 0 or 0.0."""
    found = {(path, float if type(value) is int and "seconds" in path else type(value))}
    if isinstance(value, dict):
        return found.union(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return found.union(*(shape(item, f"{path}[]") for item in value))
    return found


@pytest.mark.parametrize(
    ("run", "command"),
    [
        ("pipeline", "ci.nightly"),
        ("regressed", "run green"),
        ("machine-fault", "run green --interpreter absent"),
        ("pipeline-set-up-failed", "ci.unready"),
        ("pipeline-skipped", "ci.skipped"),
        ("shards/1", "run green --shard 1/2"),
    ],
)
def test_the_same_run_gives_a_summary_with_every_released_key(project, run, command):
    released = json.loads(project.read(f"{run}/summary.json"))
    env = {"LOSS": "2.5"} if run == "regressed" else {}
    summary = project.rigrun(*command.split(), out=run, env=env).summary
    assert shape(released) - shape(summary) == set()
    for key in ("format", "verdict", "exit_code", "counts", "excluded"):
        assert summary[key] == released[key]
    assert kit.findings(summary) == kit.findings(released)


ENCODINGS = {
    "utf-8": (b"", "utf-8"),
    "utf-8-bom": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le-bom": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be-bom": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "utf-32-le-bom": (codecs.BOM_UTF32_LE, "utf-32-le"),
    "utf-32-be-bom": (codecs.BOM_UTF32_BE, "utf-32-be"),
    "utf-16-le": (b"", "utf-16-le"),
    "utf-16-be": (b"", "utf-16-be"),
}


def save(path, text, mark, encoding):
    """With CRLF, since every other test has LF."""
    path.write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_users_files_are_read_in_each_encoding(project, encoding):
    lists, durations = ["exclude.txt", "skips.py"], "mixed/durations.json"
    project.write(
        "rigrun.toml", project.read("rigrun.toml").replace("min_tests = 4", f"exclude = {lists}")
    )
    for name in ("rigrun.toml", "known.toml", "rigrun-baseline.json", durations, *lists):
        save(project.path / name, project.read(name), *ENCODINGS[encoding])
    flags = ("--shard", "1/1", "--durations-file", durations, "--known", "known.toml")
    chosen = "metrics or listed or complex32 or test_known and not crash"
    result = project.rigrun("run", "green", *flags, "--", "check_mixed.py", "-k", chosen)
    assert judgement(result) == (0, "passed", (1, 2, 0, 0), {"known": KNOWN[:2]})
    assert result.summary["excluded"] == 2
    assert result.summary["known"][0]["message"] == "Überlauf"
    assert {metric["status"] for metric in result.summary["metrics"]} == {"matched"}


def test_junit_is_read_in_each_encoding(project):
    case = '<testsuite>\n<testcase name="größe-{}"><failure/></testcase>\n</testsuite>\n'
    files = {name: ("utf-8", *how) for name, how in ENCODINGS.items()}  # as an editor converts
    files |= {
        "declared-utf-16": ("UTF-16", codecs.BOM_UTF16_LE, "utf-16-le"),
        "declared-latin-1": ("ISO-8859-1", b"", "latin-1"),
    }
    for name, (declared, *how) in files.items():
        text = f'<?xml version="1.0" encoding="{declared}"?>\n{case.format(name)}'
        save(project.write(f"theirs/{name}.xml"), text, *how)
    result = gate(project, "theirs")
    assert result.found("new") == sorted(f"größe-{name}" for name in files)
    assert result.summary["problems"] == []
