"""The bundled pipelines' plans, and the matrix."""

import json
import re
import sys

from support import kit


def planned(project, *args, **options):
    result = project.rigrun(*args, "--dry-run", **options)
    assert result.code == 0, result
    return re.findall(r"^  suite +(\S+?)-3\.\d+-", result.output, re.MULTILINE), result.output


def test_distributed_has_its_four_suites_and_no_title_skips_it(project):
    env = kit.github(project, title="[CINN] [BUAA] anything")
    suites, output = planned(project, "ci.distributed", env=env)
    assert suites == ["gpups", "attention", "llm", "auto-parallel"]
    assert "failed tests exit 8" in output
    assert "would be skipped" not in output


def test_xpu_runs_in_the_cell_and_environment_that_nox_would(project):
    flags = ("--ut", "op_regression", "--python", "3.10", "--abi", "0", "--driver", "rolling")
    _, output = planned(project, "ci.xpu", *flags)
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    nox = project.run("nox", "-s", "op-regression-3.10(cpu-abi0)", "--", "--dry-run").output
    cell, environment = re.search(r"^(op-\S+)$.*?python +(.*?)$", nox, re.M | re.S).groups()
    assert cell in output
    assert environment in output
    assert "NEOReadDebugKeys=1 DisableScratchPages=1" in output
    assert "triton==3.5.0" in planned(project, "ci.xpu", "--ut=op_ut", "--triton=3.5.0")[1]


def test_after_a_pip_step_the_plan_names_the_interpreter_that_it_installs_into(project):
    _, output = planned(project, "ci.attention", "--variant", "all")
    assert re.findall(r"^    python +(\S+),", output, re.M) == [f"{sys.prefix}/bin/python"] * 2


def test_scopes_match_whole_and_a_schedule_takes_them_all(project):
    assert planned(project, "ci.xpu", "--ut", "op_regression_dev1")[0] == ["op-regression-dev1"]
    assert len(planned(project, "ci.xpu", env=kit.github(project, "schedule"))[0]) == 6
    typo = project.rigrun("ci.xpu", "--ut", "op_regression,op_utt")
    assert (typo.code, "did you mean 'op_ut'?" in typo.output) == (2, True), typo


def test_each_row_of_the_matrix_names_its_device_and_a_session_that_exists(project):
    kit.configure(project, 'suites = ["good"]')
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    flags = ("--suites", "good", "--python", "3.10,3.12", "--device", "cuda,xpu", "--abi", "all")
    result = project.run("rigrun", "ci.matrix", *flags, env={"GITHUB_OUTPUT": "outputs"})
    assert project.read("outputs") == f"matrix={result.output}"
    sessions = {row["session"] for row in json.loads(result.output)["include"]}
    assert len(sessions) == 8
    assert sessions <= set(project.run("nox", "-l", "-t", "good").output.split())
    default = json.loads(project.run("rigrun", "ci.matrix").output)["include"]
    assert [(row["suite"], row["device"]) for row in default][:2] == [
        ("good", "cpu"),
        ("bad", "cpu"),
    ]
