"""`known.prune` drops an entry only on proof."""

import pytest

from rigrun.config.matrix import Matrix
from rigrun.config.schema import Suite
from rigrun.gate import known
from rigrun.model.case import Case
from rigrun.triage.prune import prune
from support.stored import case, store
from support.suites import entry


def left(tmp_path, entries, **suites):
    path = tmp_path / "known.toml"
    path.write_text("".join(entries))
    assert prune(str(tmp_path / "out"), path, suites) == 0
    return [each.test.removeprefix("t.py::") for each in known.load(str(path))]


def test_only_what_passed_outright_is_dropped(tmp_path):
    cases = [case("fixed"), case("fails", "failed"), case("skips", "skipped")]
    cases += [case("flaky", earlier=("x",)), case("some[1]"), case("some[2]", "failed")]
    store(tmp_path / "out", *cases, case("all[1]"), case("all[2]"))
    kept = ["fails", "skips", "flaky", "absent", "some", "f*"]
    names = ["fixed", *kept, "all", "some[1]", "al*"]
    assert left(tmp_path, [entry(f"t.py::{name}") for name in names]) == kept


@pytest.mark.parametrize(
    ("run", "kept"),
    [
        ({"command": ("rigrun", "--", "-q", "./t.py", "--tb", "short")}, []),
        ({"command": ("rigrun", "--", "t.py::a[1]")}, ["a", "*"]),
        ({"command": ("rigrun", "--", "--ignore=u.py")}, ["a", "*"]),
        ({"command": ("rigrun", "--", "-R", "a"), "runner": "ctest"}, ["a", "*"]),
        ({"selected": {"partial": True}}, ["a", "*"]),
        ({"selected": {"excluded": 1}}, ["a", "*"]),
        ({"shard": (1, 2)}, ["a", "*"]),
        ({"killed_before": ["u.py::b"]}, ["a", "*"]),
    ],
)
def test_an_entry_for_several_tests_needs_all_of_them_to_have_run(tmp_path, run, kept):
    store(tmp_path / "out", case("a[1]"), **run)
    assert left(tmp_path, [entry(f"t.py::{name}") for name in ("a[1]", "a", "*")]) == kept


def test_a_skipped_file_keeps_the_wildcards_that_reach_into_it(tmp_path):
    store(tmp_path / "out", case("a"), Case("u.py", "", "u", "skipped"))
    assert left(tmp_path, [entry("t.py::*"), entry("*::a")]) == ["*::a"]


def test_tests_that_pytest_deselects_keep_their_entry(project):
    project.write("t.py", "import pytest\n@pytest.mark.parametrize('n', 'xy')\ndef test_a(n): pass")
    assert project.pytest("--", "t.py", env={"PYTEST_ADDOPTS": "-k x"}).code == 0
    assert left(project.path, [entry("t.py::test_a"), entry("t.py::test_a[x]")]) == ["test_a"]


def test_an_entry_stays_for_any_cell_in_which_its_test_has_not_passed(tmp_path):
    store(tmp_path / "out/cpu", *map(case, "abcdef"))
    store(tmp_path / "out/cuda", case("a", "failed"), *map(case, "cdef"), device="cuda")
    store(tmp_path / "out/other", case("z"), suite="other")
    scopes = {"c": '["cpu", "xpu"]', "d": '["cpu", "cuda"]', "e": '"rocm"'}
    entries = [entry(f"t.py::{name}", f"device = {scope}") for name, scope in scopes.items()]
    entries += [entry(f"t.py::{name}") for name in "abf"]
    assert left(tmp_path, [entry("t.py::a", 'device = "cpu"'), *entries]) == [*"ceab"]


def test_an_entry_stays_for_the_rest_of_its_suites_matrix(tmp_path):
    store(tmp_path / "out", case("a"), case("b"), axes={"dtype": "fp16"})
    suite = Suite(name="s", pytest=(), matrix=Matrix({"dtype": ["fp16", "bf16"]}))
    entries = [entry("t.py::a"), entry("t.py::b", 'axes.dtype = "fp16"')]
    assert left(tmp_path, entries, s=suite) == ["a"]
