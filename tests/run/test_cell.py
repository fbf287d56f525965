"""One cell: the plan that it shows and the devices that its tests see."""

import pytest

from support import standins
from support.devices import record, seen
from support.suites import GOOD


@pytest.mark.parametrize("argv", ["rigrun run kernels --dry-run", "invoke --dry run kernels"])
def test_a_dry_run_prints_the_plan_and_touches_nothing(project, argv):
    project.write("rigrun.toml", GOOD + 'env = { API_TOKEN = "hunter2hunter2" }')
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    result = project.run(*argv.split(), "--", "-k", "a or b")
    assert (result.code, "hunter2" in result.output) == (0, False)
    assert "tests -k 'a or b'" in result.output
    assert "1m30s for a test" in result.output
    assert not (project.path / "test-reports").exists()


@pytest.mark.parametrize(
    ("flags", "mask", "says"),
    [
        (["--device", "cuda"], "", "CUDA_VISIBLE_DEVICES='' leaves none"),
        (["--device", "xpu"], "0", "xpu-smi is not on PATH"),
        ([], "0,7", "names '7'"),
        (["--device-count", "2"], "0", "needs 2 devices, and this run can use 1"),
        (["--ranks", "2"], "0", "set share_devices"),
    ],
)
def test_a_device_that_is_not_there_is_one_clear_failure(project, flags, mask, says):
    standins.nvidia(project, 2)
    record(project)
    result = project.pytest(*flags, env={"CUDA_VISIBLE_DEVICES": mask})
    assert (result.code, result.output.count(says), seen(project)) == (3, 1, [])


def test_an_automatic_choice_of_cpu_shows_in_the_verdict_and_the_summary(project):
    standins.nvidia(project, 2)
    record(project, 1)
    result = project.pytest(env={"CUDA_VISIBLE_DEVICES": ""})
    assert "cpu (chosen automatically)" in result.output.splitlines()[-1]
    assert result.output.count("chosen automatically") == 1
    assert "cpu was chosen automatically" in result.summary["notes"][0]


def test_a_command_sees_as_many_devices_as_it_is_told_of_whatever_its_own_mask(project):
    standins.nvidia(project, 3, used={0: "[GPU requires reset]"})
    project.write(
        "rigrun.toml",
        """
        [suites.s]
        command = ["sh", "-c", "echo {device_count} $CUDA_VISIBLE_DEVICES > seen"]
        device_count = "all"
        env = { CUDA_VISIBLE_DEVICES = "2" }
        """,
    )
    assert "CUDA_VISIBLE_DEVICES is ignored" in project.rigrun("run", "s").output
    assert project.read("seen") == "2 1,2\n"


def test_skips_under_a_given_device_count_are_pointed_out_and_can_fail_the_run(project):
    standins.nvidia(project, 2)
    project.write(
        "test_a.py",
        """
        import os, pytest
        def test_one(): pass
        @pytest.mark.skipif("," not in os.environ["CUDA_VISIBLE_DEVICES"], reason="needs two")
        def test_two(): pass
        """,
    )
    pinned = project.pytest("--max-skipped", "0", "--device-count", "1")
    assert (pinned.code, "use --device-count" in " ".join(pinned.summary["notes"])) == (1, True)
    assert project.pytest("--max-skipped", "0", "--device-count", "all").code == 0
