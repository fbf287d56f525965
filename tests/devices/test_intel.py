"""Where xpu-smi and Intel's runtime count differently."""

import pytest

from support import standins
from support.devices import listed, table


@pytest.mark.parametrize(
    ("mask", "indexes"),
    [
        ("2", [2]),
        ("3,1", [3, 1]),
        ("", [0, 1, 2, 3]),
        ("default", [0, 1, 2, 3]),
        ("-1,2", [2]),
        ("-1", []),
    ],
)
def test_the_mask_is_applied_once_and_means_what_the_runtime_means(project, mask, indexes):
    standins.intel(project, cards=4, tiles=1)
    assert listed(project, ZE_AFFINITY_MASK=mask) == [(str(i), f"intel{i}") for i in indexes]


@pytest.mark.parametrize(
    ("cards", "env", "devices"),
    [
        (2, {}, [("0", "intel0"), ("1", "intel1")]),
        (2, {"ZE_AFFINITY_MASK": "2,1"}, [("1", "intel1")]),
        (2, {"ZE_AFFINITY_MASK": "2"}, [("2", "integrated")]),
        (2, {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}, [("1", "intel0"), ("2", "intel1")]),
        (0, {}, [("0", "integrated")]),
    ],
)
def test_an_integrated_gpu_counts_last_and_is_used_only_by_itself(project, cards, env, devices):
    standins.intel(project, cards=cards, tiles=1, integrated=True)
    assert listed(project, **env) == devices


@pytest.mark.parametrize("version", [1, 2])
def test_each_tiles_memory_is_read_from_both_versions(project, version):
    standins.intel(project, cards=1, tiles=2, version=version, used=[30.5, 50000.0])
    assert [row[2] for row in table(project)] == ["30 of 65536 MiB", "50000 of 65536 MiB"]
    assert table(project, ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE")[0][2] == "50030 of 131072 MiB"
    standins.intel(project, cards=1, tiles=1, version=version)
    assert project.run("rigrun", "devices.wait", "--timeout", "0.1").code == 0


def test_a_card_that_the_runtime_has_given_up_takes_no_number_from_the_others(project):
    standins.intel(project, cards=2, tiles=1, version=2, broken=0)
    found = [(row[0], row[3], row[4]) for row in table(project)]
    assert found == [
        ("xpu:0", "intel1", "free"),
        ("xpu:1", "intel0", "it is in survivability mode"),
    ]
