"""`known.accept` excuses the failures of a run, and no others."""

import pytest

from rigrun.gate import gather, known
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.triage.accept import accept
from support.stored import case, store
from support.suites import entry

UPGRADED = """
    import os, random, uuid, pytest
    BROKEN = os.environ.get("BROKEN", "")

    @pytest.mark.parametrize("n", range(100))
    def test_close(n):
        if BROKEN == "otherwise" and n == 7: raise TypeError("no such argument")
        assert "fixed" in BROKEN or random.random() == n + 1

    @pytest.mark.parametrize("n", range(100))
    def test_kernel(n):
        if BROKEN == "otherwise" and n == 7: raise RuntimeError("an illegal memory access")
        raise RuntimeError(f"no kernel for {object()} in {uuid.uuid4()}: {random.gauss(0, 1):e}")

    @pytest.mark.parametrize("n", range(96))
    def test_file(n, tmp_path): open(tmp_path / "weights")

    @pytest.mark.parametrize("n", ["*", "other", os.environ["MY_TOKEN"]])
    def test_odd(n): assert n == "other" and BROKEN != "otherwise"

    def test_crash(): os._exit(3)

    @pytest.fixture
    def leak():
        yield
        raise OSError(f"{random.randint(2, 99)} handles are left")

    def test_leak(leak): pass
"""


def test_300_failures_become_known_and_a_different_one_does_not(project):
    project.env["MY_TOKEN"] = "s3cret-s3cret"
    project.write("test_a.py", UPGRADED)
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    mine = "# Ours\n\n# Tracked elsewhere\n" + entry("test_b.py::test_x")
    project.write("known.toml", mine)
    run = ("--known", "known.toml", "--workers", "1", "--", "--tb=line")
    assert len(project.pytest(*run).summary["new"]) == 300

    words = ("known.accept", "out", "--known", "known.toml", "--reason", 'torch "2.13"')
    result = project.run("invoke", *words)
    assert (result.code, "added 300 failures of 6 causes" in result.output) == (0, True), result
    written = project.read("known.toml")
    assert (written.startswith(mine), written.count("# Cause: ")) == (True, 6)
    assert "s3cret" not in written
    assert (project.run("rigrun", *words).code, project.read("known.toml")) == (0, written)
    assert project.run("rigrun", "report.gate", "out", "--known", "known.toml").code == 0

    other = project.pytest(*run, env={"BROKEN": "otherwise"}, out="other")
    assert other.found("new") == ["test_close[7]", "test_kernel[7]", "test_odd[other]"]
    fixed = project.pytest(*run, env={"BROKEN": "fixed"}, out="fixed")
    assert (fixed.code, len(fixed.summary["known"])) == (0, 200), fixed

    assert project.run("rigrun", "report.diff", "out", "other").code == 1
    result = project.run("invoke", "report.diff", "out", "fixed")
    assert (result.code, result.output.count("fixed: test_a.py::test_close[")) == (0, 100)
    assert project.run("rigrun", "known.prune", "fixed", "--known", "known.toml").code == 0
    pruned = project.read("known.toml")
    assert (pruned.startswith(mine), pruned.count("# Cause: ")) == (True, 5)
    assert (pruned.count("[[known]]"), "test_close" in pruned) == (201, False)


TWO_CHECKS = """
    import os, random, unittest, pytest
    EARLY = "EARLY" in os.environ

    def close(value): assert value == 0

    def test_plain():
        assert not EARLY
        assert random.random() > 2

    def test_through_a_helper():
        close(
            EARLY
        )
        close(
            random.random()
        )

    def both():
        assert not EARLY
        assert random.random() > 3

    def test_within_a_helper(): both()

    @pytest.fixture
    def leak():
        yield
        raise OSError("a handle is left")

    def test_before_teardown(leak): assert not EARLY

    class Checks(unittest.TestCase):
        def test_unittest(self):
            self.assertEqual(int(EARLY), 0)
            self.assertEqual(random.random(), 2)
"""


def test_another_assertion_is_a_new_failure_and_an_edited_one_is_not(project):
    project.write("test_a.py", TWO_CHECKS)
    project.pytest()
    assert accept(str(project.path / "out"), project.path / "k.toml", "why") == 0
    early = project.pytest("--known", "k.toml", env={"EARLY": "1"}, out="early")
    assert early.output.count("it now fails at another line") >= len(early.found("new")) == 5
    project.write("test_a.py", "\n" + TWO_CHECKS.replace("> 2", ">= 20"))
    edited = project.pytest("--known", "k.toml", "--", "--tb=short", out="edited")
    assert (edited.code, len(edited.found("known"))) == (0, 5), edited
    assert project.run("rigrun", "report.diff", "edited", "early").output.count("y failing: ") == 5


def new_failures(path, *cases, **header):
    header = {"suite": "s", "device": "cpu", "python": "3.11.7"} | header
    run = Run(Header("cell", **header), cases=cases)
    return [found.test for found in judge(run, Policy(known.load(str(path)))).summary.new]


def test_an_entry_names_one_test_whatever_its_id(tmp_path):
    names = ["a", "b[*]", 'c["\\]', "d[x\ny\x1b]", "e[é] ", "f[a::b/c.py]", "x/y.py::g"]
    failed = [case(name, "failed") for name in names]
    failed.append(Case("build/bin::Suite.Name", "Suite", "Name", "failed"))
    failed[-2] = Case("x/y.py::g", "x.y", "g", "failed")
    others = [case(name, "failed") for name in ("a[1]", "b[1]", "d[x\ny\x01]", "e[é]")]
    others.append(Case("x.y.py::g", "x.y", "g", "failed"))
    path, out = tmp_path / "new" / "known.toml", store(tmp_path / "out", *failed)
    assert accept(out, path, "why") == 0
    assert new_failures(path, *failed, *others) == [other.id for other in others]
    assert gather.gate(out, Policy(known.load(str(path))), Header("")).summary.verdict == "passed"


def test_an_entry_holds_in_its_own_cell_and_after_a_patch(tmp_path):
    cell = {"device": "cuda", "torch": "2.11.0+cu128", "abi": 0, "axes": {"dtype": "fp16"}}
    failed, path = case("a", "failed"), tmp_path / "known.toml"
    accept(store(tmp_path / "out", failed, **cell), path, "why")
    assert not new_failures(path, failed, **cell | {"torch": "2.11.1+cu130", "python": "3.11.9"})
    changes = {"suite": "s2", "device": "xpu", "python": "3.12.0", "torch": "2.12.0", "abi": 1}
    for key, value in (changes | {"axes": {"dtype": "bf16"}}).items():
        assert new_failures(path, failed, **cell | {key: value}), key


def test_what_no_entry_can_excuse_is_named_and_the_rest_is_written(tmp_path, capsys):
    path = tmp_path / "known.toml"
    path.write_text(entry("t.py::old", "expires = 2020-01-01") + entry("t.py::k*"))
    cases = [case(name, "failed") for name in ("old", "known")]
    cases.append(case("hangs", "errored", fault="timeout", message="timed out after 5s"))
    broken = Case("u.py", "", "u", "errored", message="ImportError", phase="collection")
    assert accept(store(tmp_path / "out", *cases, broken, killed_before=["late"]), path, "r") == 1
    assert [e.test for e in known.load(str(path))[2:]] == ["t.py::old", "t.py::hangs"]
    assert new_failures(path, *cases) == []
    said = "".join(capsys.readouterr())
    for words in ("u.py: ImportError", "t.py::late", "was killed", "expired on 2020-01-01"):
        assert words in said


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("known.accept r.xml --known k.toml", "--reason"),
        ("known.accept r.xml --reason why", "--known"),
        ("known.accept absent --known k.toml --reason why", "absent does not exist"),
        ("known.accept r.xml --known bad.toml --reason why", "bad.toml"),
        ("known.accept r.xml --known . --reason why", "is not a file"),
        ("known.prune r.xml --known k.toml", "k.toml does not exist"),
        ("report.diff r.xml bad.toml", "malformed"),
        ("report.diff .git r.xml", "no report found"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(project, command, complaint):
    project.write("r.xml", '<testsuite><testcase name="a"><failure/></testcase></testsuite>')
    project.write("bad.toml", "[[known]")
    result = project.run("rigrun", *command.split())
    assert (result.code, complaint in result.output) == (2, True), result
    assert (project.read("bad.toml"), (project.path / "k.toml").exists()) == ("[[known]", False)
