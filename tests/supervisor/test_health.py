"""Bad devices and poisoned workers are set aside."""

import json
import re

import pytest

from support import standins
from support.devices import record, seen


@pytest.mark.parametrize(("bad", "code", "used"), [("1", 0, {"0"}), ("0|1", 3, set())])
def test_a_bad_device_is_set_aside_and_the_others_go_on(project, bad, code, used):
    standins.nvidia(project, 3, used={2: "[GPU requires reset]"})
    record(project)
    health = ["sh", "-c", f"case $CUDA_VISIBLE_DEVICES in {bad}) echo ECC error; exit 1; esac"]
    project.write("rigrun.toml", f"[suites.s]\npytest = []\nhealth = {json.dumps(health)}")
    result = project.rigrun("run", "s")
    assert (result.code, {env["mask"] for env in seen(project)}) == (code, used)
    assert re.search(r"cuda:1 .* set aside: .*ECC error", result.output)
    assert re.search(r"cuda:2 .* set aside: GPU requires reset", result.output)


FAKE_TORCH = """
class cuda:
    started = poisoned = False
    is_initialized = staticmethod(lambda: cuda.started)
    def synchronize():
        assert cuda.started, "the probe started the device"
        if cuda.poisoned: raise RuntimeError("any words at all")
"""


def test_a_poisoned_context_costs_one_test(project):
    project.write("torch.py", FAKE_TORCH)
    project.write(
        "test_a.py",
        """
        import pytest
        from torch import cuda
        def test_no_device(): pass
        @pytest.mark.parametrize("i", range(19))
        def test_kernel(i):
            cuda.started = True
            cuda.synchronize()
            cuda.poisoned = i == 7
        """,
    )
    result = project.pytest("--workers", "1")
    assert (result.counts["passed"], result.found("new")) == (19, ["test_kernel[7]"])
