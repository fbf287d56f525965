"""The project that the release ran, and the machine that it seemed to run on."""

import re
import shutil
from pathlib import Path

from support import standins
from support.harness import wait_for

RELEASE = Path(__file__).parent / "3e66aaf"
WRITTEN = RELEASE / "written"
FINDINGS = ("new", "known", "fixed", "flaky", "order_dependent", "missing")


def furnish(project):
    """Copy the project in. Stand-ins keep it from the real GPUs, containers and cluster."""
    shutil.copytree(RELEASE / "project", project.path, dirs_exist_ok=True)
    foreign = r"AWS_|AZURE_|GOOGLE_|NOX|PR_ID|COMMIT_ID|BRANCH|WITH_TESTING|.*_VISIBLE_DEVICES|ZE_"
    project.env = {k: v for k, v in project.env.items() if not re.match(foreign, k)}
    project.env["TMPDIR"] = str(project.bin)  # A killed run leaves its scratch folder.
    standins.nvidia(project, 2)
    for engine in ("docker", "podman"):
        standins.script(project, engine, f"echo {engine} >> {project.path}/engines-asked")
    for client in ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sacct"):
        standins.script(project, client, "exit 1")


def interrupt(project, signal, *argv, **options):
    """Send rigrun a signal while check_waiting.py is in the second of its three tests."""
    project.write("waiting", "")
    project.starts_anew = True
    running = project.start("rigrun", *argv, **options)
    wait_for(lambda: project.lines("waiting") or running.process.poll() is not None)
    running.process.send_signal(signal)
    return running.finish()


def findings(summary):
    """The lists that are not empty, by bare name, since JUnit and pytest spell ids differently."""
    lists = {kind: [finding["test"] for finding in summary[kind]] for kind in FINDINGS}
    return {kind: sorted(map(bare, tests)) for kind, tests in lists.items() if tests}


def bare(test):
    return re.split(r"::|\.", test.removesuffix(".py"))[-1]
