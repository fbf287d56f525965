"""What the rest of rigrun learns about a vendor from its one module."""

import subprocess
import sys

import pytest

from rigrun.agent.health import UNCHECKED
from rigrun.config.devices import device_kinds
from rigrun.devices import vendors
from rigrun.envs import interpreters
from rigrun.process.site import AGENT

TORCH = """
from . import version
class ones:
    def __init__(self, count, device): self.count = count if device == {device!r} else 0
    def sum(self): return self
    def item(self): return self.count
"""


@pytest.fixture
def install_torch(tmp_path, monkeypatch):
    def install(version, device=""):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/__init__.py").write_text(TORCH.format(device=device))
        (tmp_path / "torch/version.py").write_text(f"cuda = hip = xpu = None\n{version}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


def test_every_kind_of_device_but_the_cpu_has_a_vendor():
    assert {"cpu", *vendors.VENDORS} == set(device_kinds())


def test_the_cpu_has_no_mask_of_its_own_and_hides_the_gpus_that_there_are(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for vendor in vendors.VENDORS.values():
        monkeypatch.setattr(vendor, "DEVICE_FILES", (str(tmp_path / f"{vendor.TOOL}.device"),))
    assert (vendors.masks("cpu"), vendors.pin("cpu", ())) == ((), {})
    (tmp_path / "nvidia-smi").touch(0o755)
    (tmp_path / "amd-smi.device").touch()
    assert vendors.pin("cpu", ()) == {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def test_ranks_get_their_vendors_back_end():
    backends = {kind: vendors.backend(kind) for kind in device_kinds()}
    assert backends == {"cpu": "gloo", "cuda": "nccl", "rocm": "nccl", "xpu": "xccl"}


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        ("", "cpu"),
        ("cuda = '12.8'", "cuda"),
        ("hip = '6.4'", "rocm"),
        ("hip = '6.4'; cuda = '12.8'", "rocm"),
        ("xpu = '20250101'", "xpu"),
    ],
)
def test_a_torch_build_is_recognised_by_its_version_file(install_torch, version, kind):
    install_torch(version)
    assert interpreters.probe(sys.executable).torch_device == kind


@pytest.mark.parametrize(
    ("kind", "version", "computes_on", "status"),
    [
        ("rocm", "hip = '6.4'", "cuda", 0),
        ("rocm", "cuda = '12.8'", "cuda", UNCHECKED),
        ("xpu", "xpu = '20250101'", "xpu", 0),
        ("xpu", "xpu = '20250101'", "nothing", 1),
    ],
)
def test_the_health_check_uses_the_vendors_torch(install_torch, kind, version, computes_on, status):
    install_torch(version, computes_on)
    argv = [sys.executable, AGENT, "health", *vendors.health_args(kind)]
    assert subprocess.run(argv, capture_output=True).returncode == status
