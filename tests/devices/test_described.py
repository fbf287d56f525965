"""A vendor that the project describes in `[devices.NAME]`."""

import sys

import pytest

from support import standins
from support.devices import hold, listed, record, seen, table

MASK = "ASCEND_RT_VISIBLE_DEVICES"
NPU = ("--device", "npu")


def describe(project, *keys, lists=f'[ -z "${MASK}" ] && printf "2\\n0\\r\\n\\n10\\n"'):
    if lists:
        standins.script(project, "list-npus", lists)
    lines = ["suites.s.pytest = ['test_a.py']", "[devices.npu]", "list = ['list-npus']"]
    project.write("rigrun.toml", "\n".join([*lines, f"mask = '{MASK}'", *keys]))
    record(project, 2, variable=MASK)


def test_ids_come_in_ascending_order_unless_a_mask_is_inherited(project):
    describe(project)
    assert listed(project) == [("0", "npu-0"), ("2", "npu-2"), ("10", "npu-10")]
    assert listed(project, *NPU, **{MASK: "10,2"}) == [("10", "npu-10"), ("2", "npu-2")]
    assert listed(project, **{MASK: ""}) == []
    wrong = project.run("rigrun", "devices.list", env={MASK: "1"})
    assert (wrong.code, f"{MASK} names '1'" in wrong.output) == (3, True)


def test_ranks_get_the_back_end_and_the_devices_that_pass_the_health_check(project):
    describe(project, "backend = 'hccl'", "health = ['ci/check', '{id}']")
    project.write("ci/check", f'#!/bin/sh\n[ "$1" = "${MASK}" -a "$1" != 2 ]', executable=True)
    result = project.rigrun("run", "s", *NPU, "--ranks", "2")
    assert result.code == 0, result
    facts = {(env["mask"], env["RIGRUN_BACKEND"], env["RIGRUN_DEVICE"]) for env in seen(project)}
    assert facts == {("0,10", "hccl", "npu")}
    doctor = project.run("rigrun", "doctor", *NPU).output.splitlines()
    assert [line.split()[0] for line in doctor if " npu:" in line] == ["ok", "FAIL", "ok"]


def test_the_health_check_can_go_through_torchs_plug_in(project):
    describe(project, "torch_plugin = 'torch_npu'")
    site = standins.torch(project)
    (site / "torch/__init__.py").write_text("from . import version")
    (site / "torch_npu.py").write_text(
        f"""import os, torch
class ones:
    def __init__(self, count, device): self.count = count * (device == "npu")
    def sum(self): return self
    def item(self): return self.count * (os.environ["{MASK}"] == "2")
class npu: is_available = lambda: True
torch.ones, torch.npu = ones, npu"""
    )
    result = project.pytest(*NPU, "--workers", "2", env={MASK: "0,2"})
    assert (result.code, {env["mask"] for env in seen(project)}) == (0, {"2"}), result
    assert "npu:0 (npu-0) was set aside" in result.output
    assert "not built" not in result.output


def test_leases_hold_between_projects_and_pass_to_a_nested_run(project):
    describe(project)
    holder = hold(project, **{MASK: "2"})
    other = project.write(
        "other.toml", f"devices.ascend = {{ list = ['echo', '2'], mask = '{MASK}' }}"
    )
    assert table(project, RIGRUN_CONFIG=str(other))[0][4].startswith("leased by pid")
    wait = ("rigrun", "devices.wait", "--timeout", "0.1")
    assert [project.run(*wait, "--count", count).code for count in (2, 3)] == [0, 3]
    project.write("release")
    assert holder.finish().code == 0

    nested = ["rigrun", "run", "s", "--wait", "1", "--out", "inner"]
    project.write("rigrun.toml", f"suites.outer.command = {nested}\n{project.read('rigrun.toml')}")
    assert project.rigrun("run", "outer", env={MASK: "10"}).code == 0
    assert {env["mask"] for env in seen(project)} == {"10"}


def test_a_nox_session_and_a_pipeline_run_on_it_and_a_cpu_cell_sees_none(project):
    describe(
        project,
        "[pipelines.job]",
        "suites = ['s']",
        "device = 'npu'",
        "devices = 1",
        "max_memory = 5",
    )
    project.write("noxfile.py", "import rigrun.sessions; rigrun.sessions.register()")
    env = {MASK: "10"}
    result = project.run(
        "nox", "--no-venv", "-s", f"s-3.{sys.version_info.minor}(npu-abi1)", env=env
    )
    assert result.code == 0, result
    assert project.rigrun("ci.job", env=env).code == 0
    assert project.pytest("--device", "cpu", env=env).code == 0
    found = [(env["RIGRUN_DEVICE"], env["mask"]) for env in seen(project)]
    assert found == [("npu", "10")] * 4 + [("cpu", "")] * 2


def test_a_machine_without_the_program_has_only_its_cpu(project):
    describe(project, lists="")
    assert listed(project) == []
    asked = project.run("rigrun", "devices.list", *NPU)
    assert (asked.code, "list-npus is not on PATH" in asked.output) == (3, True)


def test_detect_tells_whether_the_program_should_be_there_and_work(project):
    describe(project, "detect = 'driver'", lists="exit 1")
    assert listed(project) == []
    project.write("driver")
    (project.bin / "list-npus").unlink()
    assert project.run("rigrun", "devices.list").code == 3


def test_a_relative_program_is_found_and_run_beside_the_configuration(project):
    config = project.write("ci/rigrun.toml", "devices.npu = { list = ['./list'], mask = 'NPUS' }")
    project.write("ci/ids", "b\na\n")
    project.write("ci/list", "#!/bin/sh\ncat ids", executable=True)
    assert listed(project, RIGRUN_CONFIG=str(config)) == [("b", "npu-b"), ("a", "npu-a")]


@pytest.mark.parametrize(
    ("program", "says"),
    [
        ("echo dcmi init failed >&2; exit 7", "status 7: dcmi init failed"),
        ("sleep 600", "did not finish within"),
        ("echo", "printed nothing"),
        ("echo No devices found", "'No devices found', which is not an id"),
        ("echo 0,1", "'0,1', which is not an id"),
        ("echo -1", "'-1', which is not an id"),
        ("echo ERROR", "'ERROR', which is not an id"),
        ("echo module_id; echo 0", "'module_id', which is not an id"),
        (r"printf '\377\000'", "which is not an id"),
        ("echo 0; echo 1; echo 0", "'0' twice"),
    ],
)
def test_a_program_that_lists_no_ids_is_the_machines_fault(project, program, says):
    describe(project, lists=program)
    limit = {"RIGRUN_TOOL_TIMEOUT": "0.2" if "sleep" in program else "60"}
    result = project.run("rigrun", "devices.list", env=limit)
    (message,) = result.output.splitlines()
    assert (result.code, "devices.npu.list: " in message, says in message) == (3, True, True), (
        result
    )


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("list = ['x']", "mask"),
        ("list = [], mask = 'M'", "list"),
        ("list = [''], mask = 'M'", "list must be a program"),
        ("list = ['x'], mask = 'M=0'", "mask must name an environment variable"),
        ("list = ['x'], mask = 'M', backnd = 'hccl'", "did you mean 'backend'"),
        ("list = ['x'], mask = 'M', container.devices = ['/dev/n{index}']", "placeholder {index}"),
        ("list = ['x'], mask = 'M', container.devices = ['n{id}']", "absolute paths"),
    ],
)
def test_a_bad_table_is_a_usage_error(project, keys, says):
    project.write("rigrun.toml", f"devices.npu = {{ {keys} }}")
    result = project.run("rigrun", "devices.list")
    assert (result.code, "devices.npu" in result.output, says in result.output) == (
        2,
        True,
        True,
    ), result
