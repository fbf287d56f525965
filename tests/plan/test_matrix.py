"""A suite's `matrix`, through every front door."""

import json

import pytest

from support.wheels import PYTHON

SUITE = """
[suites.kernels]
command = ["python", "record.py", "{dtype}", "n={size}"]
expect = "recorded"
matrix = { size = [1, 2], dtype = ["fp16", "bf16"], exclude = [{ size = 2, dtype = "bf16" }] }
"""
ALL = ["bf16 n=1", "fp16 n=1", "fp16 n=2"]
RECORD = """
import os, sys
print(*sys.argv[1:], file=open("ran", "a"))
assert os.environ.get("BROKEN", "?") != os.environ.get("RIGRUN_AXIS_DTYPE")
print("recorded")
"""


@pytest.fixture
def project(project):
    project.write("rigrun.toml", SUITE)
    project.write("record.py", RECORD)
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    return project


def ran(project):
    return sorted(project.lines("ran"))


def nox(project, *argv, posargs=(), **options):
    return project.run("nox", "--no-venv", *argv, "--", "--out", "out", *posargs, **options)


@pytest.mark.parametrize("flags", [[], ["--overlap"]])
def test_each_combination_is_a_cell_and_one_failure_fails_the_run(project, flags):
    result = project.rigrun("run", "kernels", *flags, env={"BROKEN": "bf16"})
    assert (result.code, ran(project)) == (1, ALL), result
    cells = {cell["header"]["cell"]: cell for cell in result.summary["cells"]}
    failed = cells[f"kernels-{PYTHON}-cpu-size=1-dtype=bf16"]
    assert [cell["verdict"] for cell in cells.values()] == ["passed", "failed", "passed"]
    assert failed["header"]["axes"] == {"size": "1", "dtype": "bf16"}
    assert all((project.out / name / "junit.xml").exists() for name in cells)

    (project.path / "ran").unlink()
    assert project.run(*failed["header"]["command"], env={"BROKEN": "bf16"}).code == 1
    assert ran(project) == ["bf16 n=1"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--axis dtype=fp16", ["fp16 n=1", "fp16 n=2"]),
        ("--axis dtype=fp16 --axis size=2", ["fp16 n=2"]),
        ("--axis=dtype=fp16,bf16 --axis size=1", ["bf16 n=1", "fp16 n=1"]),
        ("--axis size=1 --axis size=2", ALL),
    ],
)
def test_axis_chooses_combinations(project, flags, expected):
    assert (project.rigrun("run", "kernels", *flags.split()).code, ran(project)) == (0, expected)


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        ("run kernels --axis dtyp=fp16", "unknown axis 'dtyp'; did you mean 'dtype'?"),
        ("run kernels --axis dtype=int8", "unknown value 'int8'; choose from bf16, fp16"),
        ("run kernels --axis dtype", "is not NAME=VALUE"),
        ("run kernels --axis --fail-fast", "--axis needs a value"),
        ("run kernels --axis python=3.12", "has a flag of its own, --python"),
        ("run kernels --axis dtype=bf16 --axis size=2", "no combination with these choices"),
        ("pytest --axis dtype=fp16", "no chosen suite has a matrix"),
        ("ci.matrix --axis dtype=int8", "unknown value 'int8'"),
        ("ci.matrix --python 3.9", "3.10 or later"),
    ],
)
def test_a_wrong_choice_runs_nothing(project, argv, says):
    result = project.run("rigrun", *argv.split())
    assert (result.code, result.output.count(says), ran(project)) == (2, 1, []), result


@pytest.mark.parametrize(
    ("matrix", "says"),
    [
        ("{ torch = [2.10] }", "put 2.1 in quotes"),
        ("{ dtype = [] }", "dtype: expected a list of values"),
        ("{ dtype = 'fp16' }", "dtype: expected a list of values"),
        ("{ dtype = ['a', 'a'] }", "would give cells one name"),
        ("{ dtype = ['a b', 'a/b'] }", "would give cells one name"),
        ("{ python = ['3.12'] }", "a session or --python chooses it"),
        ("{ out = ['a'] }", "{out} is a placeholder already"),
        ("{ dtypes = ['a'] }", "unknown placeholder '{dtype}'; did you mean '{dtypes}'?"),
        ("{ dtype = ['a'], exclude = [{ dtyp = 'a' }] }", "did you mean 'dtype'?"),
        ("{ dtype = ['a'], exclude = [{ dtype = 'b' }] }", "unknown value 'b'"),
        ("{ dtype = ['a'], exclude = [{ device = 'cdua' }] }", "did you mean 'cuda'?"),
        ("{ torch = [''] }", "an empty value chooses no build"),
        ("{ dtype = ['a'], exclude = [{ dtype = 'a' }] }", "leaves no combination"),
    ],
)
def test_a_wrong_matrix_is_named(project, matrix, says):
    project.write("rigrun.toml", f"[suites.k]\npytest = ['{{dtype}}']\nmatrix = {matrix}")
    result = project.run("rigrun", "run", "k")
    assert (result.code, says in result.output, "suites.k" in result.output) == (2, True, True)


def test_a_named_value_may_be_several_arguments_or_none(project):
    kinds = "{ core = ['a b', '--log={device}'], bare = [], word = 'x y' }"
    code = "import sys; print(sys.argv[1:], file=open('ran', 'a'))"
    command = json.dumps(["python", "-c", code, "{kind}", "{{kind}}"])
    project.write("rigrun.toml", f"[suites.k]\ncommand = {command}\nmatrix.kind = {kinds}")
    assert project.rigrun("run", "k").code == 0
    assert project.lines("ran") == [
        str([*w, "{kind}"]) for w in (["a b", "--log=cpu"], [], ["x y"])
    ]


@pytest.mark.parametrize(
    ("argv", "posargs", "expected"),
    [
        (["-s", "kernels"], [], ALL),
        (["-s", f"kernels-{PYTHON}(cpu-abi1)"], ["--axis", "size=2"], ["fp16 n=2"]),
        (["-s", 'kernels(size="1",dtype="bf16")'], [], ["bf16 n=1"]),
        (["-t", "dtype=fp16"], ["--overlap"], ["fp16 n=1", "fp16 n=2"]),
        (["-t", "dtype=fp16"], ["--axis", "size=1"], ["fp16 n=1"]),
        (["-k", "kernels", "-t", f"auto-py{PYTHON}"], [], ALL),
        (["-s", "kernels", "kernels(size='1', dtype='bf16')"], [], ALL),
    ],
)
def test_sessions_and_tags_run_each_chosen_cell_once(project, argv, posargs, expected):
    result = nox(project, *argv, posargs=posargs)
    assert (result.code, ran(project)) == (0, expected), result
    assert (result.summary["verdict"], result.counts["passed"]) == ("passed", len(expected))


@pytest.mark.parametrize(
    "argv", ["rigrun run kernels", "nox --no-venv -s kernels", "nox --no-venv -t size=1 size=2"]
)
def test_exclude_knows_the_device_that_was_chosen_automatically(project, argv):
    left_out = '{ device = "cpu", dtype = "fp16" }, { device = "cuda", size = 1 }'
    project.write("rigrun.toml", SUITE.replace('{ size = 2, dtype = "bf16" }', left_out))
    assert (project.run(*argv.split()).code, ran(project)) == (0, ["bf16 n=1", "bf16 n=2"])


def test_a_session_fails_if_any_of_its_cells_does(project):
    assert (nox(project, "-s", "kernels", env={"BROKEN": "bf16"}).code, ran(project)) == (1, ALL)


def test_sessions_that_axis_leaves_nothing_of_are_not_green(project):
    result = nox(project, "-t", "dtype=bf16", posargs=["--axis", "dtype=fp16"])
    assert (result.code, "nothing would run" in result.output) == (1, True), result


def test_parallel_sessions_keep_a_report_each_for_the_gate(project):
    project.write("rigrun.toml", SUITE + '[suites.unit]\npytest = ["--junitxml=one.xml"]')
    project.write("test_a.py", "def test_a(): pass")
    sessions = f"kernels-{PYTHON}", "kernels(size='2', dtype='fp16')", "unit"
    result = nox(project, "-j", "2", "-s", *sessions)
    assert (result.code, "one.xml write over each other" in result.output) == (0, True), result
    gate = project.run("rigrun", "report.gate", "out", "--out", "merged", out="merged")
    assert (gate.code, gate.counts["passed"]) == (0, 5), gate


def test_ci_matrix_has_a_row_and_a_session_for_each_cell(project):
    left_out = '{ size = 2, dtype = "bf16" }, { python = "3.27", dtype = "fp16" }'
    project.write("rigrun.toml", SUITE.replace('{ size = 2, dtype = "bf16" }', left_out))
    printed = project.run("rigrun", "ci.matrix", "--python", f"{PYTHON},3.27", "--axis", "size=1")
    rows = json.loads(printed.output)["include"]
    found = [(row["python"], row["axes"]["dtype"]) for row in rows]
    assert found == [(PYTHON, "fp16"), (PYTHON, "bf16"), ("3.27", "bf16")]
    assert (nox(project, "-s", rows[1]["session"]).code, ran(project)) == (0, ["bf16 n=1"])
    assert "Python 3.27 was not found" in nox(project, "-s", rows[2]["session"]).output


def test_a_pipeline_crosses_its_variants_with_the_matrix(project):
    pipeline = "[pipelines.job]\nsuites = ['kernels', 'plain']\nvariants.a = {}\nvariants.b = {}"
    project.write("rigrun.toml", f"{SUITE}[suites.plain]\ncommand = ['true']\n{pipeline}")
    result = project.rigrun("ci.job", "--axis", "dtype=fp16")
    assert (result.code, ran(project)) == (0, 2 * ["fp16 n=1"] + 2 * ["fp16 n=2"]), result
    assert len({cell["header"]["cell"] for cell in result.summary["cells"]}) == 6


@pytest.mark.parametrize(
    ("key", "says"),
    [
        ("variants.a.args = ['--dtype={dtype}']", "variants.a: {dtype} is filled only in"),
        ("env.DTYPE = '{dtype}'", "env: {dtype} is filled only in"),
        ("inputs.dtype = {}", "inputs.dtype: suite kernels has an axis of this name"),
    ],
)
def test_a_pipeline_cannot_take_an_axis_for_its_own(project, key, says):
    project.write("rigrun.toml", f"{SUITE}[pipelines.job]\nsuites = ['kernels']\n{key}")
    result = project.rigrun("ci.job")
    assert (result.code, says in result.output, ran(project)) == (2, True, []), result


def test_the_combinations_of_a_one_test_suite_are_spread_over_the_shards(project):
    assert project.rigrun("run", "kernels", "--shard", "1/2").code == 0
    first = ran(project)
    assert project.rigrun("run", "kernels", "--shard", "2/2").code == 0
    assert (0 < len(first) < len(ALL), ran(project)) == (True, ALL)


@pytest.mark.parametrize(
    ("axes", "code"),
    [("{ dtype = 'bf16', size = [1, 2] }", 0), ("{ dtype = 'fp16' }", 1), ("{ other = 'a' }", 1)],
)
def test_a_known_failure_holds_only_for_its_combinations(project, axes, code):
    project.write("known.toml", f"[[known]]\ntest = 'kernels'\nreason = 'r'\naxes = {axes}")
    result = project.rigrun("run", "kernels", "--known", "known.toml", env={"BROKEN": "bf16"})
    assert result.code == code, result
    assert project.run("rigrun", "report.gate", "out", "--known", "known.toml").code == code


def test_each_combination_has_its_own_baselines_durations_and_shards(project):
    project.write("rigrun.toml", "[suites.k]\npytest = []\nmatrix.scale = [1, 2]")
    project.write(
        "test_loss.py",
        """
        import os
        def test_loss(record_property):
            record_property("metric:loss", int(os.environ["RIGRUN_AXIS_SCALE"]))
        def test_other(): pass
        """,
    )
    assert project.rigrun("run", "k", "--update-baseline").code == 0
    assert {*json.loads(project.read("out/durations.json"))["suites"]} == {"k-scale=1", "k-scale=2"}
    for shard in "12":
        project.rigrun("run", "k", "--shard", f"{shard}/2", out=f"shards/{shard}")
    gate = ("report.gate", "shards", "--baseline", "rigrun-baseline.json", "--out", "merged")
    result = project.run("rigrun", *gate, out="merged")
    assert (result.code, len(result.summary["cells"]), result.counts["passed"]) == (0, 2, 4), result
    metrics = [(m["baseline"], m["status"]) for m in result.summary["metrics"]]
    assert sorted(metrics) == [(1, "matched"), (2, "matched")]
