"""Awkward suites and popular plugins give the same under rigrun as under their reference.

The reference is plain pytest, or xdist for a suite with `-n`. Each suite runs under pytest 7, 8 and
9, forked and not. The unforked run has a history. Under the newest, so has a second forked one.
"""

import html
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from filelock import FileLock

from support.harness import read_junit

SUITES = Path(__file__).with_name("awkward")
PLUGINS = (
    *("pytest-xdist", "pytest-timeout", "pytest-html", "pytest-json-report", "pytest-reportlog"),
    *("pytest-split", "pytest-order", "pytest-dependency", "pytest-benchmark", "pytest-randomly"),
    *("pytest-rerunfailures", "allure-pytest", "pytest-cov"),
)
REPORTS = (
    *("--report-log=o/log.jsonl", "--json-report", "--json-report-file=o/report.json"),
    *("--html=o/report.html", "--alluredir=o/allure", "--clean-alluredir", "--store-durations"),
    *("--durations-path=o/durations.json", "--cov=library", "--cov-report=json:o/cov.json"),
    *("--log-file=o/log.txt", "--randomly-seed=7", "--durations=2", "-rs"),
)
BENCHMARKS = ("--benchmark-json=o/benchmarks.json", "--benchmark-max-time=0.01")
ENDS = ("failure", "error", "skipped")
ONLY = "no other plugin"

# Each suite's folder, and its arguments.
CASES = {
    "plain": ("plain", *REPORTS, *BENCHMARKS, "--randomly-dont-reorganize"),
    "xdist": ("xdist", *REPORTS, "-n2", "--dist=loadgroup", "--testrunuid=nightly"),
    "tally": ("tally", ONLY),
    "server": ("server", ONLY),
    "ordered": ("ordered", ONLY, "-v", "-p", "pytest_order.plugin"),
}
# These stop early, so which tests get to run depends on the number of workers.
STOPS = {
    "ECC errors": ("stops", ONLY, "-k", "ecc"),
    "wrong torch": ("stops", ONLY, "-k", "version"),
    "session-timeout": (
        "stops",
        ONLY,
        "-k",
        "slow",
        "-p",
        "pytest_timeout",
        "--session-timeout=.1",
    ),
}


@pytest.fixture(scope="session", params=["7", "8", "9"])
def python(request, tmp_path_factory):
    """An interpreter with this pytest and every plugin, built once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / f"pytest{request.param}"
    python = folder / "bin/python"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            subprocess.run(["uv", "venv", "-q", "-p", sys.executable, folder], check=True)
            wanted = f"pytest=={request.param}.*", *PLUGINS
            subprocess.run(["uv", "pip", "install", "-q", "-p", python, *wanted], check=True)
            (folder / "ready").touch()
    return python


def runs(project, python, folder, *args):
    """The reference's run, and then rigrun's. Each is yielded while its files are there."""
    shutil.copytree(SUITES / folder, project.path, dirs_exist_ok=True)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1" if ONLY in args else ""}
    args = [*(arg for arg in args if arg != ONLY), "--junitxml=o/junit.xml"]

    def clean():
        shutil.rmtree(project.path / "o", ignore_errors=True)
        (project.path / "o").mkdir()

    clean()
    yield project.run(python, "-m", "pytest", *args, env=env)
    again = ["auto"] if python.parts[-3] == "pytest9" else []
    for fork in ["auto", *again, "never"]:
        clean()
        flags = "--interpreter", python, "--workers", "2", "--fork", fork, "--timeout", "60"
        yield project.pytest(*flags, "--", *args, env=env)


def without_addresses(text):
    return re.sub(r"0x[0-9a-f]+", "0x", text)


def observe(project, result):
    """All that a run has told its user, apart from times and order."""
    printed = re.sub(r"(?m)^  \| ", "", result.output)
    summary = re.search(r"(?s)= warnings summary =+\n(.*?)-- Docs:", printed)
    seen = {
        "green": result.code == 0,
        "warnings": sorted(set(re.findall(r"\w+Warning: .*", summary[1]))) if summary else [],
        "said": re.findall(r"(?m)^(?:HEADER|SUMMARY|SKIPPED \[).*|slowest \d+ durations", printed),
        "totals": re.findall(r"(?m)^=+ (\d.*) in [\d.]+s", printed),
    }
    for path in (project.path / "o").iterdir():
        if read := READERS.get(path.name):
            seen[path.name] = read(path)
    return json.loads(without_addresses(json.dumps(seen)))


def junit(path):
    suite = ElementTree.parse(path).find(".//testsuite")
    cases = suite.findall("testcase[@classname!='rigrun']")
    properties = suite.findall("properties/property[@name!='rigrun']")
    return {
        "name": suite.get("name"),
        # pytest writes a test that pytest-rerunfailures ran again twice. The last one counts.
        "outcomes": {
            f"{case.get('classname')}.{case.get('name')}": [c.tag for c in case if c.tag in ENDS]
            for case in cases
        },
        "xfails": [s.get("message") for s in suite.iterfind("*/skipped[@type='pytest.xfail']")],
        "owners": [case.get("owner") for case in cases if case.get("owner")],
        "properties": [(each.get("name"), each.get("value")) for each in properties],
    }


def report_log(path):
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    reports = [entry for entry in entries if entry["$report_type"] == "TestReport"]
    return {
        "kinds": Counter(e["$report_type"] for e in entries if "Warning" not in e["$report_type"]),
        "reports": sorted(
            (without_addresses(r["nodeid"]), r["when"], r["outcome"], r["sections"])
            for r in reports
        ),
    }


def json_report(path):
    report = json.loads(path.read_text())
    tests = [(t["nodeid"], t["outcome"], t.get("call", {}).get("stdout")) for t in report["tests"]]
    return report["summary"], sorted(without_addresses(str(test)) for test in tests)


def html_report(path):
    blob = re.search(r'data-jsonblob="([^"]*)"', path.read_text())[1]
    return sorted(map(without_addresses, json.loads(html.unescape(blob))["tests"]))


def allure(folder):
    results = [json.loads(path.read_text()) for path in folder.glob("*-result.json")]
    return sorted((without_addresses(result["name"]), result["status"]) for result in results)


def lines(path):
    return sorted(re.sub(r"^\S+ +\S+:\d+ ", "", line) for line in path.read_text().splitlines())


def from_json(pick):
    return lambda path: pick(json.loads(path.read_text()))


READERS = {
    "junit.xml": junit,
    "log.jsonl": report_log,
    "report.json": json_report,
    "report.html": html_report,
    "allure": allure,
    "durations.json": from_json(lambda tests: sorted(map(without_addresses, tests))),
    "cov.json": from_json(lambda data: data["files"]["library.py"]["executed_lines"]),
    "benchmarks.json": from_json(lambda data: sorted(b["name"] for b in data["benchmarks"])),
    "trace": lines,
    "log.txt": lines,
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_as_the_reference(project, python, name):
    results = runs(project, python, *CASES[name])
    reference = next(results)
    expected = observe(project, reference)
    assert len(expected["junit.xml"]["outcomes"]) > 3, reference
    assert expected["trace"], reference
    if name == "xdist":  # Its workers overwrite one another's lines there, and it has no suite's.
        del expected["log.txt"], expected["junit.xml"]["properties"]
    for result in results:
        seen = observe(project, result)
        if name == "xdist":
            del seen["log.txt"], seen["junit.xml"]["properties"]
        assert seen.keys() == expected.keys(), result
        for subject in expected:
            assert seen[subject] == expected[subject], f"{subject} differs; {result}"
        assert read_junit(project.path / "o/junit.xml") == result.cases
        one_worker = "one worker runs all tests in order, because" in result.output
        assert one_worker == (name not in ("plain", "xdist")), result


@pytest.mark.parametrize("reason", STOPS)
def test_what_stops_the_reference_stops_the_run(project, python, reason):
    for result in runs(project, python, *STOPS[reason]):
        assert (result.code != 0, reason in result.output) == (True, True), result
        assert len(project.lines("o/trace")) < 20, "the run went on"
    assert result.found("new") == []
    assert [reason in problem["text"] for problem in result.summary["problems"]] == [True]
