"""Lists of tests to leave out."""

import pytest

from support.suites import MIXED


@pytest.mark.parametrize("source", ["import nonesuch", "import os; os.abort()"])
def test_a_list_leaves_out_a_broken_file_only_by_naming_it_whole(project, source):
    project.write("test_a.py", "def test_one(): pass")
    project.write("tests/test_broken.py", source)
    project.write("off.txt", "tests/test_broken.py")
    result = project.pytest("--exclude", "off.txt")
    assert (result.code, result.counts["total"], result.summary["excluded"]) == (0, 1, 1)
    project.write("off.py", "skip_dict = {'test_broken.py': ('broken',)}")
    assert project.pytest("--exclude", "off.py").code == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_names_deselects_whole_names_and_is_counted(project, encoding):
    project.write("test_a.py", MIXED)
    lines = ["test_crashes  # hangs", "", "# a comment", "  test_a.py::test_dtypes ", "test_fails"]
    names = "\r\n".join([*lines, "test_pass"])
    (project.path / "off.txt").write_bytes(names.encode(encoding))
    result = project.pytest("--exclude", "off.txt")
    assert (result.outcomes, result.summary["excluded"]) == ({"test_passes": "passed"}, 4)


def test_a_skip_dict_is_parsed_not_run_and_names_the_files(project):
    for name in ("test_a", "test_b", "test_unlisted"):
        project.write(f"xpu/{name}.py", MIXED if name == "test_a" else "def test_fails(): pass")
    project.write(
        "skips.py",
        """
        open("executed", "w")
        FOLDER = "xpu"
        skip_dict = {
            f"{FOLDER}/test_a.py": ("test_fails", "CRASH", "bf16"),  # substrings, as for -k
            FOLDER + "/test_b.py": None,
        }
        """,
    )
    project.write("rigrun.toml", '[suites.s]\npytest = ["{listed_files}"]\nexclude = ["skips.py"]')
    result = project.rigrun("run", "s")
    assert result.cases.keys() == {
        *("xpu.test_a.test_passes", "xpu.test_a.test_dtypes[fp16]", "xpu.test_b.test_fails")
    }
    assert not (project.path / "executed").exists()


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (
            "skip_dict = {'a.py': compute()}",
            "skips.py:1: rigrun reads this file without running it",
        ),
        ("skip_dict = {}\nskip_dict['a.py'] = None", "skips.py:2: "),
        ("other = {}", "has no `skip_dict"),
        ("skip_dict = {", "skips.py:1: "),
        ("A = A + A\nskip_dict = {A: None}", "nested too deeply"),
    ],
)
def test_a_skip_dict_that_cannot_be_read_says_where(project, source, says):
    project.write("skips.py", source)
    result = project.pytest("--exclude", "skips.py")
    assert (result.code, says in result.output) == (2, True), result
