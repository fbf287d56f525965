"""Users' text files and JUnit reports, in the encodings that editors and tools save them in."""

import pytest

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.results import junit_in

UTFS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
REPORT = '<?xml version="1.0" encoding="{}"?>\n<testsuite><testcase name="{}"/></testsuite>'


@pytest.mark.parametrize("encoding", UTFS)
def test_a_text_file_reads_in_any_utf(tmp_path, encoding):
    (tmp_path / "list").write_bytes("test_é\r\ntest_算\r\n".encode(encoding))
    assert files.read_text(tmp_path / "list") == "test_é\ntest_算\n"


def test_a_text_file_in_a_legacy_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "list").write_bytes("test_a\ntest_é\n".encode("cp1252"))
    with pytest.raises(UsageError, match="list:2: not UTF-8"):
        files.read_text(tmp_path / "list")


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "r.xml").write_bytes(data)
        (run,) = junit_in.read(tmp_path / "r.xml")
        return [case.name for case in run.cases], [problem.text for problem in run.problems]

    return read


@pytest.mark.parametrize(
    ("declared", "saved", "name"),
    [
        ("ISO-8859-1", "latin-1", "é"),
        ("windows-1252", "cp1252", "é€"),
        ("GBK", "gbk", "算"),
        *((declared, saved, "é算") for declared in ("UTF-8", "UTF-16") for saved in UTFS),
        *(("ISO-8859-1", saved, "é算") for saved in UTFS[1:]),
    ],
)
def test_a_report_keeps_its_names(read, declared, saved, name):
    assert read(REPORT.format(declared, name).encode(saved)) == ([name], [])


def test_a_stray_byte_in_a_report_loses_no_case(read):
    assert read(REPORT.format("UTF-8", "a\xff").encode("latin-1")) == (["a\ufffd"], [])


@pytest.mark.parametrize("declared", ["klingon", "base64"])
def test_a_report_in_an_unknown_encoding_says_so(read, declared):
    _, (problem,) = read(REPORT.format(declared, "a").encode())
    assert f"unknown encoding {declared}" in problem
