"""Write a plan out as a user's project, and say how to run rigrun on it."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from chaos.plan import TEARDOWN, TIMEOUT, Plan

_SCRIPTS = Path(sys.executable).parent
RIGRUN = str(_SCRIPTS / "rigrun")

_NOT_INHERITED = (
    *("CI", "GITHUB_", "GITLAB_", "RIGRUN_", "PYTEST_", "XML_LOG_DIR", "SLURM_", "CUDA_"),
    *("FORCE_COLOR", "PYTHONDONTWRITEBYTECODE"),
)
_NVIDIA_SMI = """#!/bin/sh
for n in 0 1; do
    case "$*" in
    --query-gpu=*) echo "$n, GPU-chaos-$n, NVIDIA H100, 81559, 4, 580.1";;
    -L) echo "GPU $n: NVIDIA H100 (UUID: GPU-chaos-$n)";;
    --query-compute*) ;;
    *) exit 2;;
    esac
done
"""
_TEARDOWN_STEP = f"""import json, time
def record(event):
    with open("record.jsonl", "a") as file:
        file.write(json.dumps([event, "{TEARDOWN}", 0, 0, 0, time.monotonic()]) + "\\n")
record("step began")
time.sleep(0.2)  # Time for a strike to land here.
record("step ended")
"""


class Project:
    """A round's folder, which has its own reports, leases and temporary files."""

    def __init__(self, plan: Plan, path: Path, cache: Path) -> None:
        self.plan = plan
        self.path = path
        self.out = path / "out"
        self.record = path / "record.jsonl"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)} | {
            "PATH": os.pathsep.join([str(path / "bin"), str(_SCRIPTS), os.environ["PATH"]]),
            "VIRTUAL_ENV": sys.prefix,
            "TMPDIR": str(path / "tmp"),
            "RIGRUN_CACHE_DIR": str(cache),
            "RIGRUN_LOCK_DIR": str(path / "locks"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    @property
    def command(self) -> list[str]:
        options = self.plan.options
        task = ["ci.chaos"] if options.pipeline else ["run", ",".join(options.suites)]
        return [RIGRUN, *task, "--device", options.device, "--out", self.out.name]

    def create(self) -> None:
        for folder in (".git", "bin", "fired", "tmp", *self.plan.options.suites):
            (self.path / folder).mkdir(parents=True)
        self._write("bin/nvidia-smi", _NVIDIA_SMI).chmod(0o755)
        self._write("pytest.ini", "[pytest]\naddopts = --tb=native -p no:cacheprovider\n")
        self._write("conftest.py", Path(__file__).with_name("inside.py").read_text())
        self._write("teardown.py", _TEARDOWN_STEP)
        self._write("rigrun.toml", self._configuration())
        known = []
        for file in self.plan.files:
            path = f"{file.suite}/{file.name}.py"
            tests = "".join(f"def {test}(body): body()\n" for test in file.tests)
            self._write(path, f"import conftest\nconftest.importing(__name__)\n{tests}")
            known += [f"{path}::{test}" for test in file.tests if test in self.plan.known]
        entries = (_table("[known]", test=test, reason="planned", crash=True) for test in known)
        self._write("known.toml", "".join(entries))

    def prepare(self, *, faults: bool) -> None:
        """Start an empty record, and tell the conftest what to do in the next run."""
        plan = self.plan
        told = {
            "forks": plan.options.forks,
            "hook": plan.options.hook,
            "ranks": plan.options.ranks,
            "faults": {name: asdict(fault) for name, fault in plan.faults.items() if faults},
            "cues": [strike.cue for strike in plan.strikes],
        }
        self._write("plan.json", json.dumps(told))
        self.record.write_text("")

    def _configuration(self) -> str:
        options = self.plan.options
        keys: dict[str, object] = {
            "timeout": TIMEOUT,
            "workers": options.workers,
            "retries": options.retries,
            "isolate": options.isolate,
            "group": options.group,
            "known": "known.toml",
            "health": ["true"],  # The built-in check would load a real driver, if there is one.
        }
        if options.ranks > 1:
            keys["ranks"] = options.ranks
        text = "".join(_table(f"suites.{name}", pytest=[name], **keys) for name in options.suites)
        text += _table("pipelines.chaos", suites=options.suites)
        step = ["python", "-S", "teardown.py"]
        return text + _table("[pipelines.chaos.teardown]", run=step)

    def _write(self, name: str, text: str) -> Path:
        (self.path / name).write_text(text)
        return self.path / name


def _table(header: str, **keys: object) -> str:
    """A TOML table. These values are written the same way in JSON."""
    return f"[{header}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) + "\n"
