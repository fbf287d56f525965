"""A device counts only if the suite's own torch can use it."""

import re

import pytest

from support import standins

# As in torch: counting through NVML hides an old driver, and otherwise a warning tells of it.
TORCH = """
import os, types, warnings

def _broken(how):
    return os.environ.get("BROKEN") == how and os.environ["CUDA_VISIBLE_DEVICES"] == "0"

def _is_available():
    if _broken("driver") and os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
        warnings.warn("CUDA initialization: the driver is too old")
        return False
    return True

def ones(count, device):
    print(device, file=open("tried", "a"))
    if _broken("kernels"):
        raise RuntimeError("CUDA error: no kernel image is available\\nSome advice.")
    if _broken("crash"):
        os.abort()
    return types.SimpleNamespace(sum=lambda: types.SimpleNamespace(item=lambda: count))

if _broken("import"):
    raise ImportError("libcudnn.so.9: cannot open shared object file")
cuda = types.SimpleNamespace(is_available=_is_available, synchronize=lambda: None)
"""


@pytest.fixture
def torch(project):
    """The suite does not say `torch = true`, and would pass on any machine."""
    standins.nvidia(project, 1)
    project.write("rigrun.toml", "[suites.own]\ncommand = ['touch', 'ran']")
    (module := standins.torch(project) / "torch/__init__.py").write_text(TORCH)
    return module


def run(project, device="cuda", **env):
    return project.rigrun("run", "own", "--device", device, env=env)


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        ("driver", "RuntimeError: CUDA initialization: the driver is too old"),
        ("kernels", "RuntimeError: CUDA error: no kernel image is available"),
        ("import", "ImportError: libcudnn.so.9"),
        ("crash", "was killed by SIGABRT"),
    ],
)
def test_a_torch_that_cannot_use_the_device_is_never_green(project, torch, broken, said):
    result = run(project, BROKEN=broken)
    assert (result.code, (project.path / "ran").exists()) == (3, False), result
    assert f"torch 2.11.0 cannot use it: {said}" in result.output


def test_the_doctor_gives_torchs_reason_even_where_torch_would_only_count_devices(project, torch):
    env = {"BROKEN": "driver", "CUDA_VISIBLE_DEVICES": "0", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    result = project.run("rigrun", "doctor", env=env | {"RIGRUN_ENGINE": "docker"})
    assert re.search(r"^FAIL +torch .*: the driver is too old$", result.output, re.M), result


def test_another_device_is_used_if_torch_can_use_that(project, torch):
    standins.nvidia(project, 2)
    result = run(project, BROKEN="kernels")
    assert (result.code, "cuda:0" in result.output, "set aside" in result.output) == (0, True, True)


def test_a_proof_holds_until_torch_or_its_libraries_change(project, torch):
    def tries(**options):
        assert run(project, **options).code == 0
        return len(project.lines("tried"))

    assert [tries(device="cpu"), tries(), tries(), tries(LD_LIBRARY_PATH="/compat")] == [0, 1, 1, 2]
    torch.write_text(TORCH)
    assert run(project, BROKEN="driver").code == 3
