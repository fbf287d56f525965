"""AMD cards and partitions that share a UUID, and amd-smi's warnings."""

import pytest

from support import standins
from support.devices import capture, hold, record, seen, table

BANNER = "Permission needed to access required GPU device node(s):\n  [kfd] denied\n\n"


def alike(**keys):
    return lambda gpu: {"uuid": "same", "hip_uuid": "GPU-XX"} | keys


@pytest.mark.parametrize(
    "listed",
    [
        alike(),
        alike(bdf="0000:01:00.0", partition_id="N/A"),
        lambda gpu: alike(bdf="0000:01:00.0", partition_id=gpu)(gpu),
    ],
    ids=["cards", "unnumbered partitions", "partitions"],
)
def test_devices_with_one_uuid_are_leased_one_by_one(project, listed):
    standins.amd(project, wrapped=True, listed=listed)
    assert len(table(project, ROCR_VISIBLE_DEVICES="0,1,2", HIP_VISIBLE_DEVICES="2,0")) == 2
    holder = hold(project, HIP_VISIBLE_DEVICES="0,2")
    assert [row[4] == "free" for row in table(project)] == [False, True, False]
    assert [row[2].split()[0] for row in table(project)] == ["283", "?", "283"]
    project.write("release")
    assert holder.finish().code == 0


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_banner_before_the_json_is_a_note(project, wrapped):
    standins.amd(project, wrapped=wrapped, banner=BANNER)
    record(project, 1, variable="HIP_VISIBLE_DEVICES")
    result = project.pytest()
    assert (result.code, len(seen(project))) == (0, 1)
    assert sum("amd-smi said: Permission needed" in note for note in result.summary["notes"]) == 1


def test_what_a_user_without_permission_really_gets_is_read(project):
    static = project.write("static", capture("amd-smi_static-json_8xMI300X_non-root_rocm7.2.1.txt"))
    standins.script(project, "amd-smi", f"cat {static}")
    assert [row[1] for row in table(project)] == ["AMD Instinct MI300X OAM"] * 8
    assert "sudo usermod -aG render" in project.run("rigrun", "devices.list").output
