"""A machine that has a GPU, and not its vendor's tool."""

import pytest

from rigrun.base.errors import MachineError
from rigrun.devices import drm, nvidia
from rigrun.devices.inventory import take_stock
from support import standins
from support.devices import record, seen


@pytest.fixture
def card(project, tmp_path, monkeypatch):
    """Puts a card into this test's own /dev and /sys."""
    monkeypatch.setenv("PATH", str(project.bin))
    monkeypatch.setattr(drm, "DEV", tmp_path / "dev")
    monkeypatch.setattr(drm, "SYS", tmp_path / "sys")
    monkeypatch.setattr(nvidia, "DEVICE_FILES", (str(tmp_path / "dev/nvidiactl"),))

    def add(driver, bus="0000:29:00.0", gib=64):
        folder, node = drm.SYS / "bus/pci/devices" / bus, drm.SYS / "class/drm/renderD128"
        for each in (folder, node, drm.DEV / "dri"):
            each.mkdir(parents=True)
        (folder / "driver").symlink_to(f"../../drivers/{driver}")
        (folder / "mem_info_vram_total").write_text(f"{gib << 30}\n")
        (node / "device").symlink_to(folder)
        (drm.DEV / "dri/renderD128").touch()
        if own := {"amdgpu": "kfd", "nvidia": "nvidiactl"}.get(driver):
            (drm.DEV / own).touch()

    return add


@pytest.mark.parametrize(
    ("driver", "tool"),
    [("nvidia", "nvidia-smi"), ("amdgpu", "amd-smi"), ("i915", "xpu-smi"), ("xe", "xpu-smi")],
)
def test_a_discrete_card_without_its_tool_is_a_fault_that_names_the_tool(card, driver, tool):
    card(driver)
    with pytest.raises(MachineError, match=f"{tool} is not on PATH .* --device cpu"):
        take_stock(None)
    assert take_stock("cpu").notes == []


@pytest.mark.parametrize(("driver", "tool"), [("amdgpu", "amd-smi"), ("i915", "xpu-smi")])
def test_a_laptops_graphics_leave_the_cpu_with_a_note(card, driver, tool):
    card(driver, bus="0000:00:02.0", gib=1)
    found = take_stock(None)
    assert (found.kind, [f"{tool} is not on PATH" in note for note in found.notes]) == (
        "cpu",
        [True],
    )


def test_a_tool_that_lists_none_of_the_cards_that_are_there_is_a_fault(project, card):
    card("xe")
    standins.intel(project, cards=0, tiles=1)
    with pytest.raises(MachineError, match="xpu-smi lists none"):
        take_stock(None)


def test_a_card_that_is_masked_or_that_only_the_containers_host_has_is_none(card, monkeypatch):
    card("xe")
    monkeypatch.setenv("ZE_AFFINITY_MASK", "-1")
    assert take_stock(None).kind == "cpu"
    monkeypatch.delenv("ZE_AFFINITY_MASK")
    (drm.DEV / "dri/renderD128").unlink()
    assert take_stock(None).kind == "cpu"


@pytest.mark.parametrize(("available", "code", "tests"), [(True, 3, 0), (False, 0, 1)])
def test_a_torch_that_sees_a_device_overrules_the_choice_of_cpu(project, available, code, tests):
    site = standins.torch(project)
    (site / "torch/version.py").write_text("__version__, xpu = '2.11.0', '20250101'")
    (site / "torch/__init__.py").write_text(f"class xpu: is_available = lambda: {available}")
    record(project, 1, variable="RIGRUN_DEVICE")
    result = project.pytest()
    assert (result.code, len(seen(project))) == (code, tests), result
    assert "xpu-smi is not on PATH" in result.output
