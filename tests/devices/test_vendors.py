"""Discovery and masks, against stand-ins for the vendors' tools."""

import pytest

from rigrun.base.errors import MachineError
from rigrun.devices.inventory import take_stock
from support import standins
from support.devices import listed, record, seen
from support.standins import uuid


@pytest.mark.parametrize(
    ("mask", "devices"),
    [
        (
            None,
            [
                ("0", uuid(0)),
                ("1", uuid(1)),
                ("2", uuid(2)),
                ("MIG-a", "MIG-a"),
                ("MIG-b", "MIG-b"),
            ],
        ),
        ("2,1", [("2", uuid(2)), ("1", uuid(1))]),
        (f"{uuid(1)}, GPU-2a", [(uuid(1), uuid(1)), ("GPU-2a", uuid(2))]),
        ("MIG-b", [("MIG-b", "MIG-b")]),
        ("0,-1,1", [("0", uuid(0))]),
        ("", []),
    ],
)
def test_an_nvidia_mask_limits_the_choice_and_keeps_its_spelling(project, mask, devices):
    standins.nvidia(project, 4, slices=["MIG-a", "MIG-b"])
    assert listed(project, **({} if mask is None else {"CUDA_VISIBLE_DEVICES": mask})) == devices


@pytest.mark.parametrize("wrapped", [True, False])
def test_amd_devices_are_counted_as_hip_counts_them(project, wrapped):
    standins.amd(project, wrapped=wrapped)
    assert listed(project) == [("0", "amd2"), ("1", "amd0"), ("2", "amd1")]
    assert listed(project, ROCR_VISIBLE_DEVICES="2,1", HIP_VISIBLE_DEVICES="1") == [("1", "amd0")]
    assert listed(project, ROCR_VISIBLE_DEVICES="2,1", CUDA_VISIBLE_DEVICES="0") == [("0", "amd1")]


def test_an_inherited_rocr_mask_is_left_alone(project):
    standins.amd(project, wrapped=True)
    record(project, 1, variable="HIP_VISIBLE_DEVICES")
    assert project.pytest("--device", "rocm", env={"ROCR_VISIBLE_DEVICES": "GPU-feed0"}).code == 0
    (env,) = seen(project)
    assert (env["ROCR_VISIBLE_DEVICES"], env["mask"], env["RIGRUN_LEASES"]) == (
        "GPU-feed0",
        "0",
        "amd-0000:00:00.0-0",
    )


def test_an_intel_ordinal_is_a_tile_or_a_card_by_hierarchy(project):
    standins.intel(project, cards=2, tiles=2)
    composite = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}
    assert listed(project, ZE_AFFINITY_MASK="1,2") == [("1", "intel0"), ("2", "intel1")]
    assert listed(project, ZE_AFFINITY_MASK="1", **composite) == [("1", "intel1")]
    assert listed(project, ZE_AFFINITY_MASK="0.1", **composite) == [("0.1", "intel0")]
    standins.intel(project, cards=0, tiles=1)
    assert listed(project) == []


TOOLS = ("nvidia-smi", "amd-smi", "xpu-smi")
FAULTS = {
    "sleep 600": "did not finish within",
    "echo No devices were found": "No devices were found",
    "true": "printed nothing",
    "echo cannot reach the driver; exit 9": "status 9: cannot reach the driver",
    "exit 18": "status 18",
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("behaviour", "says"), FAULTS.items())
def test_a_broken_vendor_tool_is_the_machines_fault(project, monkeypatch, tool, behaviour, says):
    standins.script(project, tool, behaviour)
    monkeypatch.setenv("PATH", project.env["PATH"])
    monkeypatch.setenv("RIGRUN_TOOL_TIMEOUT", "0.2" if "sleep" in behaviour else "60")
    with pytest.raises(MachineError, match=f"{tool} .*{says}"):
        take_stock(None)


@pytest.mark.parametrize(("tool", "behaviour"), list(zip(TOOLS, FAULTS, strict=False)))
def test_a_broken_vendor_tool_is_never_idle_and_never_the_cpu(project, tool, behaviour):
    standins.script(project, tool, behaviour)
    record(project)
    env = {"RIGRUN_TOOL_TIMEOUT": "1" if "sleep" in behaviour else "60"}
    result = project.pytest(env=env)
    assert (result.code, result.summary["verdict"], seen(project)) == (3, "broken", [])
    assert FAULTS[behaviour] in result.output
    assert project.run("rigrun", "devices.wait", env=env).code == 3
