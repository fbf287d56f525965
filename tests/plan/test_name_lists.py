"""Lists of tests to leave out."""

import json

import pytest

from rigrun.base.errors import UsageError
from rigrun.model import case
from rigrun.plan import name_lists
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


def test_a_skip_dict_leaves_what_pytest_leaves_file_by_file(project):
    source = "def test_histogram(): pass\nclass TestA:\n    def test_add(self): pass"
    table = {
        "test_math.py": ["histogram", "TestA::test_add"],
        "vmap/test_math.py": ["testa"],
        "test_slow.py": ["slow"],
    }
    project.write("vmap/__init__.py")
    expected = set()
    for file, words in table.items():
        project.write(file, source)
        chosen = project.run("pytest", "--co", "-q", file, "-k", "not " + " and not ".join(words))
        expected |= {line for line in chosen.output.splitlines() if "::" in line}
    project.write("test_broken.py", "import nonesuch")
    project.write("skips.py", f"skip_dict = {table | {'test_broken.py': ['test_broken.py::']}}")
    project.write("rigrun.toml", '[suites.s]\npytest = ["{listed_files}"]\nexclude = ["skips.py"]')
    result = project.rigrun("run", "s")
    assert result.code == 0, result
    assert result.cases.keys() == {
        id_.replace(".py", "").replace("::", ".").replace("/", ".") for id_ in expected
    }
    note = "exclude: 1 entry matches no test: skips.py:1 TestA::test_add"
    assert note in result.output
    assert note in str(result.summary["notes"])


IDS = [
    "t/test_dot.py::test_scaled[fp8]",
    "t/test_dot.py::test_scaled[bf16 #2]",
    "t/test_dot.py::test_scaled[a SKIP (b)]",
    "t/test_dot.py::TestDotCPU::test_big",
    "t/test_dot.py::TestDotCPU::test_big_cpu_float32",
    "t/test_dot.py::TestDotCPU::test_bigger",
    "H100/t/test_dot.py::test_plain",
]


def disabled(*platforms, key="test_big (__main__.TestDot)"):
    return json.dumps({key: ["https://example.com/1", platforms]}, indent=1)


@pytest.mark.parametrize(
    ("name", "source", "named", "idle"),
    [
        ("triton.txt", 't/test_dot.py::test_scaled[r"fp"]@regexp', [0], 0),
        ("triton.txt", 'test_scaled[r"16"]@regexp\ntest_scaled[r".* #"]@regexp', [1], 1),
        ("triton.txt", f"{IDS[1]}\n{IDS[2]}", [1, 2], 0),
        ("waives.txt", f"{IDS[0]} SKIP (https://example.com/1)\n{IDS[3]} SKIP", [0, 3], 0),
        ("waives.txt", f"t/test_dot.py::test_scaled SKIP\nfull:B200/{IDS[0]} SKIP (x)", [], 2),
        ("off.json", disabled("linux"), [3, 4], 0),
        ("off.json", disabled("unheard-of"), [3, 4], 0),
        ("off.json", disabled("slow"), [3, 4], 0),
        ("off.json", disabled("rocm", "win"), [], 0),
        ("off.json", disabled(key="test_big (__main__.TestOther)"), [], 1),
    ],
)
def test_each_form_names_what_its_owner_would(tmp_path, name, source, named, idle):
    (tmp_path / name).write_text(source)
    setting = name_lists.Setting(env={"PYTORCH_TEST_WITH_SLOW": "1"})
    listed = name_lists.read([str(tmp_path / name)], setting)
    tests = [case.Test(id_, "", id_.split("::")[-1], id_.split("::")[0]) for id_ in IDS]
    assert [n for n, test in enumerate(tests) if test in listed] == named
    assert len(listed.unmatched()) == idle


@pytest.mark.parametrize(
    ("platform", "named"), [("", True), ("full:H100/", True), ("full:L4/", False)]
)
def test_a_waive_follows_the_test_prefix(tmp_path, platform, named):
    (tmp_path / "w").write_text(f"{platform}t/test_dot.py::test_plain SKIP")
    listed = name_lists.read([str(tmp_path / "w")], name_lists.Setting(args=["--test-prefix=H100"]))
    assert (case.Test(IDS[-1], "", "") in listed) == named


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.txt", '\ntest_a[r"("]@regexp'),
        ("a.txt", "\ntest_a@regexp"),
        ("a.txt", "\ntest_a.py::test_a XFAIL (why)"),
        ("a.txt", "\ntest_a.py::test_a SKIP why"),
        ("a.txt", "\n% if gpu:"),
        ("a.json", '{\n"test_a (__main__.T)": 61.5}'),
        ("a.json", "{\n,"),
        ("a.py", "skip_dict = {'a.py': [\n'conv and float16']}"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_file_and_line(tmp_path, name, source):
    (tmp_path / name).write_text(source)
    with pytest.raises(UsageError, match=f"{name}:2: "):
        name_lists.read([str(tmp_path / name)])


def test_a_listed_file_that_is_gone_is_one_error_and_the_others_run(project):
    project.write("rigrun.toml", '[suites.s]\npytest = ["{listed_files}"]\nexclude = ["skips.py"]')
    project.write("skips.py", 'skip_dict = {"test_a.py": None, "old/test_gone.py": None}')
    project.write("test_a.py", "def test_it(): ...")
    result = project.rigrun("run", "s")
    assert (result.code, result.counts["passed"]) == (1, 1), result
    assert result.found("new") == ["old/test_gone.py"]
    project.write("gone.txt", "old/test_gone.py")
    assert project.rigrun("run", "s", "--exclude", "gone.txt").code == 0


def test_a_listing_keeps_a_keys_words_to_its_own_file_as_a_run_does(project):
    project.write("rigrun.toml", '[suites.s]\npytest = ["{listed_files}"]\nexclude = ["skips.py"]')
    project.write("skips.py", 'skip_dict = {"test_a.py": ("slow",), "sub/test_a.py": None}')
    for path in ("test_a.py", "sub/test_a.py"):
        project.write(path, "def test_slow(): ...")
    project.write("sub/__init__.py")
    listed = project.rigrun("run", "s", "--list").output
    assert [line for line in listed.splitlines() if "::" in line] == ["sub/test_a.py::test_slow"]
