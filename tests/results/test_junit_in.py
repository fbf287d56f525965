"""Other people's JUnit files, whole or damaged."""

import csv

import pytest

from rigrun.gate.summary import Counts
from rigrun.results import junit_in
from support.harness import ROOT

SAMPLES = ROOT.parent / "shared" / "junit"
PLAIN = """<?xml version="1.0" encoding="utf-8"?>
<testsuite name="s"><testcase classname="c" name="é" time="1.5"/>
<testcase classname="c" name="b"><failure message="no">trace</failure></testcase></testsuite>"""


def manifest():
    if not SAMPLES.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"needs the files in {SAMPLES}"))]
    with (SAMPLES / "manifest.tsv").open() as file:
        return [pytest.param(row, id=row["file"]) for row in csv.DictReader(file, delimiter="\t")]


@pytest.mark.parametrize("row", manifest())
def test_public_files_give_the_manifests_counts(project, row):
    result = project.rigrun("report.gate", SAMPLES / row["file"])
    expected = {name: int(row[name]) for name in ("passed", "failed", "errored", "skipped")}
    assert result.counts == {"total": int(row["cases"]), **expected}
    whole = not row["note"].startswith("NOT WELL-FORMED")
    green = whole and expected["passed"] and not (expected["failed"] or expected["errored"])
    assert result.code == (0 if green else 1)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "r.xml").write_bytes(content.encode() if isinstance(content, str) else content)
        (run,) = junit_in.read(tmp_path / "r.xml")
        return run

    return read


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.replace("utf-8", "utf-16").encode(),
        PLAIN.replace("utf-8", "ISO-8859-1").encode("latin-1"),
        PLAIN.replace("\n", "\r\n"),
        f"\n  {PLAIN}\n\n",
        PLAIN.replace("<testcase", "<!-- note --><testcase"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(PLAIN)
    assert [case.name for case in read(saved).cases] == ["é", "b"]


def test_colour_codes_that_xml_forbids_lose_no_case(read):
    run = read(PLAIN.replace("trace", "\x1b[31mtrace&#27;[0m"))
    assert (len(run.cases), run.problems) == (2, [])


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("2,503.1", 2503.1),
        ("2.503,1", 2503.1),
        ("0,25", 0.25),
        (" 3s", 3),
        ("-1", 0),
        ("nan", 0),
        ("", 0),
    ],
)
def test_times_as_locales_write_them(read, written, seconds):
    assert read(PLAIN.replace("1.5", written)).cases[0].seconds == seconds


@pytest.mark.parametrize("mark", ['status="notrun"', 'status="disabled"', 'result="skipped"'])
def test_a_skip_that_only_an_attribute_marks(read, mark):
    assert read(f'<testsuite><testcase name="a" {mark}/></testsuite>').cases[0].outcome == "skipped"


@pytest.mark.parametrize(
    ("cases", "outcomes", "flaky"),
    [
        ('<testcase name="a"><rerun/><rerun/></testcase>', ["passed"], True),
        ('<testcase name="a"><rerunFailure/><failure/></testcase>', ["failed"], False),
        ('<testcase name="a"/><testcase name="b"/><testcase name="a"/>', ["passed"] * 2, True),
        (
            '<testcase name="a"><failure/></testcase><testcase name="a"/>',
            ["failed", "passed"],
            False,
        ),
    ],
)
def test_retries_are_one_test_and_hide_no_failure(read, cases, outcomes, flaky):
    run = read(f"<testsuite>{cases}</testsuite>")
    assert ([case.outcome for case in run.cases], run.cases[0].flaky) == (outcomes, flaky)


def test_a_file_cut_at_any_byte_has_a_problem_and_no_invented_pass(read):
    data = PLAIN.encode()
    for end in range(len(data)):
        run = read(data[:end])
        assert run.problems
        assert Counts.of(run.cases).passed <= 1


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("<testsuite>" * 100_000, "nested more than 200 deep"),
        ('<!DOCTYPE t [<!ENTITY a "aaaa">]><testsuite>&a;</testsuite>', "declares XML entities"),
        ("<html/>", "not a JUnit report"),
        ('<testsuite errors="1"><testcase name="a"/></testsuite>', "claims failures"),
        ('<testsuite><error message="boom"/><testcase name="a"/></testsuite>', "boom"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_trusted_says_why(read, content, says):
    assert says in read(content).problems[0].text


def test_an_endless_tag_is_refused(read):
    assert "longer than 8 MiB" in read(b'<testsuite name="' + b"x" * (20 << 20)).problems[0].text
