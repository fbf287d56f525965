"""The check of a device, against a real torch. That is a CPU build, or has no driver here."""

import subprocess

from rigrun.process.site import AGENT


def test_a_real_torch_computes_where_it_can_and_says_where_it_cannot(torch_python):
    def check(module):
        argv = [torch_python, AGENT, "torch_check", "computes", module]
        done = subprocess.run(
            argv, capture_output=True, text=True, env={"CUDA_VISIBLE_DEVICES": ""}
        )
        return done.returncode, done.stdout.strip()

    assert check("cpu") == (0, "")
    assert check("cuda") == (1, "RuntimeError: torch.cuda.is_available() is False")
