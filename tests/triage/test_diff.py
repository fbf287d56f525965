"""`report.diff` names what has changed, and fails on what has got worse."""

import sys

import pytest

from rigrun.base.errors import UsageError
from rigrun.gate.known import Entry
from rigrun.model.case import Case
from rigrun.triage import diff
from support.stored import case, store


@pytest.fixture
def compare(tmp_path, capsys):
    """The exit code, and each change as "kind: test", of `old` against `new`."""

    def compare():
        code = diff.show(str(tmp_path / "old"), str(tmp_path / "new"))
        lines = capsys.readouterr().out.replace("t.py::", "").splitlines()[:-1]
        return code, [": ".join(line.split(": ")[:2]) for line in lines]

    return compare


def failed(name="a", **fields):
    return case(name, "failed", **fields)


UNIMPORTABLE = Case("t.py", "", "t", "errored", phase="collection")
OTHERWISE = failed(message="OSError: gone")


@pytest.mark.parametrize(
    ("old", "new", "code", "changes"),
    [
        ([case("a")], [case("a"), case("b")], 0, []),
        ([failed()], [failed(message="assert 5")], 0, []),
        ([failed()], [OTHERWISE], 0, ["failing differently: a"]),
        ([failed()], [case("a")], 0, ["fixed: a"]),
        ([failed()], [case("a", earlier=("x",))], 0, ["newly flaky: a"]),
        ([failed()], [case("a", "skipped")], 0, ["newly skipped: a"]),
        ([case("a")], [Case("t.py", "", "t", "skipped")], 0, ["newly skipped: a"]),
        ([UNIMPORTABLE], [case("a")], 0, ["fixed: t.py"]),
        ([case("a")], [failed()], 1, ["newly failing: a"]),
        ([case("a", "skipped")], [failed()], 1, ["newly failing: a"]),
        ([case("a", "errored", fault="not-run")], [failed()], 1, ["newly failing: a"]),
        ([], [failed()], 1, ["newly failing: a"]),
        ([failed()], [], 1, ["vanished: a"]),
        ([case("a")], [case("a", "errored", fault="not-run")], 1, ["not run: a"]),
        ([case("a")], [UNIMPORTABLE], 1, ["vanished: a", "newly failing: t.py"]),
        ([case("a", seconds=1)], [case("a", seconds=2)], 0, ["slower: a"]),
        ([case("a", seconds=0.01)], [case("a", seconds=0.3)], 0, []),
        ([case("a", seconds=10)], [case("a", seconds=12)], 0, []),
    ],
)
def test_each_change(tmp_path, compare, old, new, code, changes):
    store(tmp_path / "old", *old, case("u.py::steady"))
    store(tmp_path / "new", *new, case("u.py::steady"))
    assert compare() == (code, changes)


def test_a_run_that_collected_nothing_is_no_pass_even_twice(tmp_path, compare):
    for side in ("old", "new"):
        store(tmp_path / side, UNIMPORTABLE)
    assert compare() == (1, [])


def test_a_known_failure_is_not_new_until_it_fails_in_another_way(tmp_path, compare):
    known = (Entry(test="t.py::*", reason="r", fails_with="*assert*"),)
    store(tmp_path / "old", case("a"), failed("b"), known=known)
    store(tmp_path / "new", failed(), failed("b", message="OSError"), known=known)
    assert compare() == (1, ["known: a", "newly failing: b"])


def test_a_slower_machine_makes_no_test_slower(tmp_path, compare):
    store(tmp_path / "old", *(case(f"n{n}", seconds=1) for n in range(20)))
    store(tmp_path / "new", *(case(f"n{n}", seconds=2 if n else 5) for n in range(20)))
    code, (first, note) = compare()
    assert (code, first, "factor of 2.0" in note) == (0, "slower: n0", True)


def test_cells_pair_up_across_an_upgrade_and_do_not_mask_one_another(tmp_path, compare):
    def cell(folder, torch, dtype, *cases):
        store(tmp_path / folder, *cases, axes={"torch": torch, "dtype": dtype})

    cell("old/1", "2.11", "fp16", failed(), case("b"))
    cell("old/2", "2.11", "bf16", case("a"), case("c"))
    cell("new/1", "2.13", "bf16", failed(), case("b"), case("c"))
    cell("new/2", "2.13", "fp16", case("a"))
    changes = ["fixed: a (in s-3.11.7-cpu-2.13-fp16)", "vanished: b (in s-3.11.7-cpu-2.11-fp16)"]
    assert compare() == (1, [*changes, "newly failing: a"])


def test_an_added_cells_failure_is_new_and_a_dropped_cells_tests_are_lost(tmp_path, compare):
    store(tmp_path / "old/cpu", failed())
    store(tmp_path / "new/cpu", failed())
    store(tmp_path / "new/cuda", failed(), device="cuda")
    assert compare() == (1, ["newly failing: a"])
    store(tmp_path / "old/cpu", failed(), python="3.10.1")
    assert compare() == (0, [])
    store(tmp_path / "old/xpu", case("b"), device="xpu")
    assert compare() == (1, ["vanished: b (in s-3.11.7-xpu)"])


def test_shards_and_renamed_suites_compare_by_test(tmp_path, compare):
    store(tmp_path / "old/x", failed(), suite="x")
    store(tmp_path / "old/y", case("b"), suite="y")
    store(tmp_path / "new/1", failed(), shard=(1, 2))
    assert compare()[0] == 1
    store(tmp_path / "new/2", case("b"), shard=(2, 2))
    assert compare() == (0, [])


def junit(path, *cases, end="</testsuite>"):
    path.parent.mkdir(parents=True, exist_ok=True)
    elements = (f'<testcase classname="t" name="a">{inside}</testcase>' for inside in cases)
    path.write_text(f"<testsuite>{''.join(elements)}{end}")


def test_other_tools_files_pair_up_by_their_paths(tmp_path, compare):
    for side, failing in (("old", "cpu"), ("new", "cuda")):
        for device in ("cpu", "cuda"):
            junit(tmp_path / side / device / "r.xml", "<failure/>" * (device == failing))
    code, changes = compare()
    assert (code, [change.partition(":")[0] for change in changes]) == (
        1,
        ["fixed", "newly failing"],
    )


def test_an_empty_or_damaged_side_is_never_green(tmp_path, compare):
    old, new = tmp_path / "old/r.xml", tmp_path / "new/r.xml"
    junit(old, "")
    for cases, end in (([], "</testsuite>"), (["<skipped/>"], "</testsuite>"), ([""], "<test")):
        junit(new, *cases, end=end)
        assert compare()[0] == 1
    junit(new, "")
    for cases, end in (([], "</testsuite>"), ([""], "<test")):
        junit(old, *cases, end=end)
        with pytest.raises(UsageError):
            compare()


def test_plain_pytests_report_compares_with_a_runs_folder(project):
    project.write("tests/test_b.py", "import nonesuch")
    project.write(
        "tests/test_a.py",
        """
        import os, pytest
        @pytest.fixture
        def broken(): raise OSError("no")
        class TestA:
            @pytest.mark.parametrize("n", ["a.b", "é::/"])
            def test_n(self, n): assert n != os.environ.get("BROKEN")
        def test_set_up(broken): pass
        """,
    )
    plain = ("--continue-on-collection-errors", "--junitxml", "plain.xml")
    project.run(sys.executable, "-m", "pytest", *plain)
    project.pytest(env={"BROKEN": "a.b"})
    forth = project.run("rigrun", "report.diff", "plain.xml", "out")
    assert (forth.code, len(forth.output.splitlines())) == (1, 2), forth
    assert "newly failing: tests/test_a.py::TestA::test_n[a.b]" in forth.output
    back = project.run("rigrun", "report.diff", "out", "plain.xml")
    assert (back.code, back.output.splitlines()[0]) == (0, "fixed: tests.test_a.TestA.test_n[a.b]")
