"""The release's tasks, flags, sessions, markers, variables and exit codes still work."""

import itertools
import json
import shlex
import shutil
import signal
import sys

import pytest

from release import kit
from support import standins

PYTHON = f"3.{sys.version_info.minor}"
PYTHONS = ("3.10", "3.11", "3.12", "3.13")
BUNDLED_SUITES = """
    attention auto-parallel determinism gpups graph-trainer llm
    op-distributed op-extended op-gtest op-regression op-regression-dev1 op-ut
"""
RUN_FLAGS = f"""
    --device cuda --device-count 1 --python {PYTHON} --abi 1 --workers 2 --ranks 2 --share-devices
    --timeout 90 --silence 90s --suite-timeout 1h30m --wait 5m --retries 1 --isolate file
    --group file --durations-file durations.json --exclude exclude.txt --known known.toml
    --min-tests 1 --max-skipped 0 --baseline rigrun-baseline.json --update-baseline --fail-fast
    --out chosen-folder --dry-run
"""
PIPELINE_FLAGS = """
    --image none --engine podman --upload published --base HEAD --force
    --pipeline-timeout 2h --step-timeout 10m
"""
# Some flags rule out others, so each program gets its own share of them.
OTHER_RUN_FLAGS = {
    "rigrun": f"--interpreter {shlex.quote(sys.executable)} --shard 1/2 --only check_green.py",
    "invoke": """
        --torch 2.11 --torch-index https://index.invalid --slurm --shards 2 --nodes 2 --last-failed
    """,
}


@pytest.fixture(params=["rigrun", "invoke"])
def program(request, project):
    """Both run the same tasks, so one start as a user's shows any fault in what a task imports."""
    project.starts_anew = request.param == "rigrun"
    return request.param


def succeed(project, command, **options):
    result = project.run(*shlex.split(command), **options)
    assert result.code == 0, result
    return result


@pytest.mark.parametrize(
    "task",
    [
        "pytest",
        "run green,mixed",
        f"ci.attention {PIPELINE_FLAGS} --ut attention",
        f"ci.auto-parallel {PIPELINE_FLAGS} --ut all --variant all",
        f"ci.distributed {PIPELINE_FLAGS} --ut gpups,attention,llm,auto-parallel --variant all",
        f"ci.graph-trainer {PIPELINE_FLAGS} --ut graph-trainer,determinism --variant all",
        f"ci.xpu {PIPELINE_FLAGS} --ut op_regression --variant all --driver lts",
    ],
    ids=lambda task: task.split()[0],
)
def test_a_task_that_runs_tests_takes_every_flag(project, program, task):
    shutil.copy(kit.WRITTEN / "mixed/durations.json", project.path)
    flags = f"{RUN_FLAGS} {OTHER_RUN_FLAGS[program]}"
    assert "chosen-folder" in succeed(project, f"{program} {task} {flags} -- -v").output


def test_the_attention_pipeline_takes_its_variants(project):
    flags = "--variant flash-2.7.3,flash-2.8.3 --dry-run"
    plan = succeed(project, f"rigrun ci.attention {flags}").output
    assert "flash-attn==2.7.3" in plan
    assert "flash-attn==2.8.3" in plan


def test_the_xpu_pipeline_takes_its_scopes_and_its_own_flags(project):
    scopes = "op_regression,op_regression_dev1,op_extended,op_ut,torch_xpu,xpu_distributed"
    flags = f"--ut {scopes} --driver rolling --triton 3.6.0 --device cpu --dry-run"
    plan = succeed(project, f"rigrun ci.xpu {flags}").output
    assert "triton==3.6.0" in plan
    assert "NEOReadDebugKeys" in plan


@pytest.mark.parametrize(
    ("task", "shown"),
    [
        ("ci.list", "op-regression-dev1"),
        (f"doctor --device cuda --interpreter {shlex.quote(sys.executable)}", "H100"),
        ("devices.list --device cuda", "H100"),
        ("devices.wait --device cuda --max-memory 5 --count 1 --timeout 30s --interval 1s", ""),
        (
            "container.start --engine podman --name box --image localhost/trainer:1"
            " --pipeline nightly --device cuda --devices 1 --wait 1m --ttl 2h --dry-run",
            "localhost/trainer:1",
        ),
        ("container.stop --engine podman --name box", ""),
        ("container.reap --engine docker --dry-run", ""),
        (
            "logs.upload . --to ../published --endpoint https://store.invalid --exclude '*.py,.git'"
            " --link https://reports.invalid --machine-credentials --timeout 1m --dry-run",
            "known.toml",
        ),
    ],
    ids=lambda words: words.partition(" ")[0],
)
def test_a_task_that_runs_no_tests_takes_every_flag(project, program, task, shown):
    assert shown in succeed(project, f"{program} {task}").output


def test_container_exec_takes_every_flag_and_asks_the_engine_for_the_container(project, program):
    flags = ("--engine", "podman", "--name", "absent-box", "--timeout", "1m")
    result = project.run(program, "container.exec", *flags, "--", "true")
    assert (result.code, set(project.lines("engines-asked"))) == (2, {"podman"}), result
    assert "absent-box" in result.output


def test_the_gate_takes_every_flag(project, program):
    case = '<testcase classname="check_mixed" name="test_known"><failure/></testcase>'
    project.write("theirs.xml", f"<testsuite>{case}</testsuite>")
    flags = "--known known.toml --min-tests 1 --baseline rigrun-baseline.json --out out"
    cell = "--device rocm --python 3.12 --abi 1"
    result = succeed(project, f"{program} report.gate theirs.xml {flags} {cell}")
    assert kit.findings(result.summary) == {"known": ["test_known"]}


def test_the_matrix_has_the_released_keys(project, program):
    flags = "--suites green --python 3.10,3.12 --device cuda --abi all --shards 2"
    rows = json.loads(succeed(project, f"{program} ci.matrix {flags}").output)["include"]
    row = {"session": "green-3.10(cuda-abi0)", "suite": "green", "python": "3.10"}
    row |= {"device": "cuda", "abi": 0, "shard": "1/2"}
    assert len(rows) == 8
    assert any(row.items() <= found.items() for found in rows)


@pytest.mark.parametrize(("program", "kept"), [("rigrun", []), ("invoke", ["tasks.py"])])
def test_init_writes_its_three_files(project, program, kept):
    project.starts_anew = True
    names = {"rigrun.toml", "noxfile.py", "tasks.py"}
    for name in names.difference(kept):
        (project.path / name).unlink()
    succeed(project, f"{program} init")
    assert names <= {path.name for path in project.path.iterdir()}


def test_a_collection_keeps_the_projects_own_tasks_if_asked(project):
    assert "the project's own task" in succeed(project, "invoke own").output
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    succeed(project, "invoke ci.nightly --dry-run")


def test_rigrun_answers_help_and_version(project):
    for words in ("--help", "run --help", "--version"):
        assert "rigrun" in succeed(project, f"rigrun {words}").output


def cells(suite, pythons=PYTHONS, devices=("cpu", "cuda", "rocm", "xpu"), abis=(0, 1)):
    return {f"{suite}-{p}({d}-abi{a})" for p, d, a in itertools.product(pythons, devices, abis)}


def test_every_session_name_selects_its_session(project):
    names = set()
    for suite in ("green", *BUNDLED_SUITES.split()):
        names |= {suite, *(f"{suite}-{python}" for python in PYTHONS), *cells(suite)}
    # Each session starts, and has nothing to do.
    result = project.run("nox", "--install-only", "--no-venv", "--report", "nox.json", "-s", *names)
    assert result.code == 0, result
    assert {each["name"] for each in json.loads(project.read("nox.json"))["sessions"]} == names


def test_each_tag_selects_its_sessions(project):
    expected = {
        "green": cells("green"),
        "quick": cells("green"),
        "rocm": cells("green", devices=["rocm"]),
        "py3.10": cells("green", pythons=["3.10"]),
        "abi0": cells("green", abis=[0]),
        "xpu-py3.13-abi1": {"green-3.13(xpu-abi1)"},
        "auto-py3.12": {"green-3.12"},
    }
    listed = json.loads(project.run("nox", "--list", "--json", "-t", *expected).output)
    released = tuple(f"green-{python}" for python in PYTHONS)
    tags = {s["session"]: s["tags"] for s in listed if s["session"].startswith(released)}
    assert {tag: {name for name in tags if tag in tags[name]} for tag in expected} == expected


def test_a_session_takes_run_flags_and_then_the_runners_arguments(project):
    project.starts_anew = True
    session = f"nox --no-venv -s 'green-{PYTHON}(cuda-abi1)' --"
    assert succeed(project, f"{session} --out out -- -k add").outcomes == {"test_add": "passed"}
    shutil.copy(kit.WRITTEN / "mixed/durations.json", project.path)
    session = session.replace("--no-venv", "")
    for flags in OTHER_RUN_FLAGS.values():
        assert "chosen-folder" in succeed(project, f"{session} {RUN_FLAGS} {flags}").output


def test_a_test_has_the_markers_and_sees_the_variables(project):
    env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    result = succeed(project, "rigrun run surroundings --abi 0 --workers 2 --out out", env=env)
    assert (result.counts["total"], result.counts["passed"]) == (6, 6)
    assert sorted(path.name for path in project.path.glob("rank-*")) == ["rank-0", "rank-1"]


def test_variables_choose_the_configuration_and_the_folders(project):
    (project.path / "rigrun.toml").rename(project.path / "other.toml")
    folders = {"XML_LOG_DIR": "xml", "RIGRUN_CACHE_DIR": "cache", "RIGRUN_LOCK_DIR": "locks"}
    env = {name: str(project.path / folder) for name, folder in folders.items()}
    succeed(project, "rigrun run green", env=env | {"RIGRUN_CONFIG": "other.toml"})
    for name in ("report.html", "junit.xml", "summary.json", "durations.json", "journal.jsonl"):
        assert (project.path / f"xml/green-{PYTHON}-cuda" / name).is_file()
    assert all(any((project.path / folder).iterdir()) for folder in folders.values())


def test_a_variable_chooses_the_engine(project):
    succeed(project, "rigrun container.reap", env={"RIGRUN_ENGINE": "podman"})
    assert set(project.lines("engines-asked")) == {"podman"}


@pytest.mark.parametrize(
    ("variable", "tool", "task"),
    [
        ("RIGRUN_TOOL_TIMEOUT", "nvidia-smi", "devices.list --device cuda"),
        ("RIGRUN_ENGINE_TIMEOUT", "podman", "container.reap --engine podman"),
    ],
)
def test_a_variable_limits_the_wait_for_a_tool(project, variable, tool, task):
    standins.script(project, tool, "exec sleep 100")
    assert project.start("rigrun", *task.split(), env={variable: "0.1s"}).finish(15).code == 3


@pytest.mark.parametrize(
    ("command", "code", "verdict"),
    [
        ("run green", 0, "passed"),
        ("run teardown-error", 1, "failed"),
        ("run green --known absent.toml", 2, "broken"),
        ("run green --interpreter absent", 3, "broken"),
        ("ci.nightly --ut mixed --retries 0 -- -k expired", 8, "failed"),
    ],
)
def test_a_run_ends_with_the_released_exit_code(project, command, code, verdict):
    project.starts_anew = True
    result = project.rigrun(*shlex.split(command))
    assert result.code == code, result
    assert (result.summary["exit_code"], result.summary["verdict"]) == (code, verdict)


@pytest.mark.parametrize("command", ["absent-task", "run absent-suite", "run green --absent-flag"])
def test_wrong_usage_exits_2(project, command):
    assert project.run("rigrun", *command.split()).code == 2


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_cancelled_run_exits_with_its_signals_code(project, number, code):
    result = kit.interrupt(project, number, "run", "waiting", "--out", "out")
    assert (result.code, result.summary["verdict"]) == (code, "cancelled"), result
    assert result.outcomes["test_before"] == "passed"
