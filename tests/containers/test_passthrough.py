"""The options that give a container its devices."""

import json
import os
import stat

import pytest

from rigrun.devices import amd, drm, intel
from support import standins
from support.devices import hold
from support.kit import configure, job, seen

ROOTFUL = {"host": {"security": {"rootless": False}}}
ROOTLESS = {"host": {"security": {"rootless": True}}}
DOCKER = {"ServerVersion": "28.0.0"}


def start(project, device, *, program="podman", info=ROOTFUL, options=(), **env):
    """The result of a dry run, with an engine that says `info` of itself."""
    standins.tool(project, program, {"info*": info})
    table = {"image": "x", "engine": program, "options": options}
    keys = "".join(f"container.{key} = {json.dumps(value)}\n" for key, value in table.items())
    configure(project, f"suites = ['good']\ndevice = '{device}'\n{keys}")
    return project.run("rigrun", "container.start", "--pipeline=job", "--dry-run", env=env)


@pytest.mark.parametrize(
    ("vendor", "env", "wanted", "unwanted"),
    [
        ("cuda", {"CUDA_VISIBLE_DEVICES": "1"}, [f"nvidia.com/gpu={standins.uuid(1)}"], "GPU-0a"),
        (
            "rocm",
            {"HIP_VISIBLE_DEVICES": "2,0"},
            ["/dev/kfd", "/dev/dri/renderD129", "/dev/dri/renderD130", "HIP_VISIBLE_DEVICES=1,0"],
            "renderD128",
        ),
        ("xpu", {"ZE_AFFINITY_MASK": "3"}, ["19:00.0-render", "ZE_AFFINITY_MASK=1 "], "09:00.0"),
        (
            "xpu",
            {"ZE_AFFINITY_MASK": "1.1", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"},
            ["ZE_AFFINITY_MASK=0.1 ", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"],
            "09:00.0",
        ),
    ],
)
def test_only_the_leased_devices_are_passed_in_and_counted_anew(
    project, vendor, env, wanted, unwanted
):
    standins.nvidia(project, 2)
    standins.amd(project, wrapped=True)
    standins.intel(project, cards=2, tiles=2, integrated=True)
    result = start(project, vendor, **env)
    assert [words for words in wanted if words not in result.output] == [], result
    assert unwanted not in result.output


@pytest.mark.parametrize(("info", "option"), [(DOCKER, "--gpus="), (ROOTFUL, "nvidia.com/gpu=")])
def test_podman_behind_the_name_docker_gets_podmans_option(project, info, option):
    standins.nvidia(project, 1)
    assert option in start(project, "cuda", program="docker", info=info).output


def partitions(gpu):
    return {"uuid": "same", "bdf": "0000:01:00.0", "partition_id": gpu}


def test_a_partition_is_passed_by_the_render_node_that_amd_smi_names(project):
    standins.amd(project, wrapped=True, listed=partitions)
    words = start(project, "rocm", HIP_VISIBLE_DEVICES="2").output.split()
    devices = [word for word in words if word.startswith("--device=")]
    assert devices == ["--device=/dev/kfd", "--device=/dev/dri/renderD129"]
    assert "--env=HIP_VISIBLE_DEVICES=0" in words

    standins.amd(project, wrapped=False, listed=partitions)
    result = start(project, "rocm", HIP_VISIBLE_DEVICES="2")
    assert (result.code, "rocm:2 is a partition" in result.output) == (3, True)


def test_the_kernel_names_the_nodes_that_a_tool_does_not(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", project.env["PATH"])
    monkeypatch.setattr(drm, "SYS", tmp_path)
    (tmp_path / "bus/pci/devices/0000:09:00.0/drm/renderD131").mkdir(parents=True)
    (node := tmp_path / "class/kfd/kfd/topology/nodes/2").mkdir(parents=True)
    (node / "properties").write_text("simd_count 152\ndrm_render_minor 136\n")
    standins.amd(project, wrapped=False, listed=partitions)
    standins.intel(project, cards=1, tiles=1)
    files = [str(drm.files(vendor.discover({})[0])[0]) for vendor in (amd, intel)]
    assert files == ["/dev/dri/renderD136", "/dev/dri/renderD131"]


@pytest.mark.parametrize(
    ("program", "info", "options", "groups"),
    [
        ("podman", ROOTLESS, [], ["--group-add=keep-groups"]),
        ("docker", ROOTLESS, [], ["--group-add=keep-groups"]),
        (
            "podman",
            ROOTLESS,
            ["--group-add=video"],
            ["--annotation=run.oci.keep_original_groups=1", "--group-add=video"],
        ),
        ("podman", ROOTFUL, [], ["--group-add=0"]),
        ("docker", DOCKER, [], ["--group-add=0"]),
    ],
)
def test_rootless_podman_keeps_the_users_groups_and_others_add_the_files(
    project, program, info, options, groups
):
    standins.amd(project, wrapped=True, listed=lambda _: {"render": "/dev/null"})
    words = start(project, "rocm", program=program, info=info, options=options).output.split()
    assert [word for word in words if word.startswith(("--group-add", "--annotation"))] == groups


def test_a_described_vendors_files_reach_a_real_container(project, podman, tmp_path):
    for name in ("npu0", "npu1", "npu2", "manager"):
        os.mknod(tmp_path / name, stat.S_IFCHR | 0o660, os.stat("/dev/null").st_rdev)  # noqa: PTH116
    vendor = f"""
        [devices.npu]
        list = ["seq", "0", "2"]
        mask = "NPUS"
        health = ["test", "-c", "{tmp_path}/npu2", "-a", "-c", "{tmp_path}/manager", "-a", "!", "-e", "{tmp_path}/npu0"]
        container.devices = ["{tmp_path}/npu{{id}}", "{tmp_path}/manager"]
        container.options = ["--env=ON_THE_HOST={{ids}}"]
        container.renumber = true
    """  # noqa: E501
    configure(project, 'suites = ["env"]\ndevice = "npu"' + podman.table(), top=vendor)
    result = job(project, "--device-count", "2", env={"NPUS": "1,2"})
    assert result.code == 0, result
    assert [(env["NPUS"], env["ON_THE_HOST"]) for env in seen(project)] == [("0,1", "1,2")]


def test_a_nested_run_in_a_container_that_renumbers_inherits_its_own_lease(project, podman):
    top = """
        suites.nested.command = ["rigrun", "devices.wait", "--timeout", "0.1"]
        devices.npu = { list = ["seq", "0", "1"], mask = "NPUS", container.renumber = true }
    """
    configure(project, 'suites = ["nested"]' + podman.table(), top=top)
    holder = hold(project, NPUS="0")
    result = job(project, env={"NPUS": "1"})
    project.write("release")
    assert (result.code, holder.finish().code) == (0, 0), result
