"""Have a rigrun write 3e66aaf/written/ anew. From tests/, with the release installed elsewhere:

    python -m release.regenerate path/to/venv/bin/rigrun

Only the release may write these files. Its output is kept as it is, except that this machine's
paths and name are replaced, and that files which no test reads are left out.
"""

import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from release import kit
from support.harness import Project

RUNS = {
    "passed": "run green --update-baseline",
    "mixed": "run mixed",
    "excused": "run mixed -- -k known",
    "with-torch": "run mixed --abi 1 -- -k fails",
    "regressed": "run green",
    "uncollected": "run uncollected",
    "teardown-error": "run teardown-error",
    "crash-at-exit": "run crash-at-exit",
    "too-few": "run green --min-tests 5",
    "over-time": "run waiting --suite-timeout 3s",
    "wrong-usage": "run green --known absent.toml",
    "machine-fault": "run green --interpreter absent",
    "shards/1": "run green --shard 1/2",
    "shards/2": "run green --shard 2/2",
    "several": "run green,mixed",
    "pipeline": "ci.nightly",
    "pipeline-set-up-failed": "ci.unready",
    "pipeline-skipped": "ci.skipped",
}
INTERRUPTED = {
    "sigint": ("run waiting", signal.SIGINT),
    "sigterm": ("run waiting", signal.SIGTERM),
    "killed": ("run waiting", signal.SIGKILL),
    "pipeline-killed": ("ci.waiting", signal.SIGKILL),
}
VARIABLES = {"with-torch": {"PYTHONPATH": "stand-in"}, "regressed": {"LOSS": "2.5"}}
HOST = re.compile(r'("host": ?"|&quot;host&quot;:&quot;|hostname=")[^"&]+')
TORCH = "__version__ = '2.11.0+cu128'\ncuda = '12.8'\nclass _C: _GLIBCXX_USE_CXX11_ABI = True\n"


def run_everything(project):
    """Leave all that is to be kept in the project's folder `written`."""
    project.write("stand-in/torch/__init__.py", TORCH)
    project.write("stand-in/torch/version.py", TORCH)
    written, history = project.path / "written", Path(project.env["RIGRUN_CACHE_DIR"], "history")
    for name, command in RUNS.items():
        flags, dashes, args = command.partition(" -- ")
        shutil.rmtree(history, ignore_errors=True)
        argv = f"rigrun {flags} --out written/{name}{dashes}{args}".split()
        print(name, project.run(*argv, env=VARIABLES.get(name)).code)
        if name == "mixed":
            shutil.copy(*history.iterdir(), written / "history.json")
    for name, (command, number) in INTERRUPTED.items():
        argv = f"{command} --out written/{name}".split()
        print(name, kit.interrupt(project, number, *argv).code)
    shutil.copy(project.path / "rigrun-baseline.json", written)


def is_kept(path):
    if path.parent.name == "logs" or path.name == "durations.json":
        return path.parts[0] == "mixed"
    return path.name != "report.html"


def main(rigrun):
    venv = Path(rigrun).absolute().parent.parent
    with tempfile.TemporaryDirectory() as base:
        project = Project(Path(base))
        kit.furnish(project)
        project.env["VIRTUAL_ENV"] = str(venv)
        project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
        run_everything(project)

        python = "import sys; print(sys.base_prefix)"
        source = "import rigrun; print(rigrun.__path__[0])"
        neutral = {
            project.run("python", "-c", source).output.strip(): "/opt/rigrun",
            str(venv): "/opt/venv",
            project.run("python", "-c", python).output.strip(): "/opt/python",
            base: "/src",
        }
        shutil.rmtree(kit.WRITTEN, ignore_errors=True)
        for path in (project.path / "written").rglob("*"):
            name = path.relative_to(project.path / "written")
            if path.is_file() and is_kept(name):
                text = path.read_text()
                for here, there in neutral.items():
                    text = text.replace(here, there)
                text = HOST.sub(r"\1runner", text)
                (kit.WRITTEN / name).parent.mkdir(parents=True, exist_ok=True)
                (kit.WRITTEN / name).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
