"""Drive rigrun as a user would, and read what it leaves behind without using its own code."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from support import preloaded

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sys.executable).parent
# The same for every project, since an index is part of what names a managed environment.
NO_INDEX = ROOT / ".nox" / "no-index"
MARK = "RIGRUN_TEST_PROJECT"
SETTINGS = ("CI", "GITHUB_", "GITLAB_", "RIGRUN_", "PYTEST_", "XML_LOG_DIR", "OMP_", "SLURM_")
SETTINGS += ("BUILDKITE", "NOX")
# No credential or engine of the machine's may lead a test anywhere else.
FOREIGN = ("AWS_", "GOOGLE_", "AZURE_", "DOCKER_", "CONTAINER", "CONDA_", "PR_ID", "BRANCH")


def need(present, what):
    """A missing part skips on a contributor's machine, and fails under `.ci/run`."""
    if not present:
        (pytest.fail if os.environ.get("RIGRUN_TESTS_STRICT") else pytest.skip)(f"needs {what}")
    return present


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


@dataclass(frozen=True)
class XmlCase:
    outcome: str
    message: str
    text: str
    """Traceback and output."""


def read_junit(path):
    """The tests' cases by "classname.name". A name that comes twice is an error."""
    cases = {}
    for element in ElementTree.parse(path).iter("testcase"):
        if element.get("classname") == "rigrun":
            continue
        tags = {"error": "errored", "failure": "failed", "skipped": "skipped"}
        found = [(o, child) for tag, o in tags.items() for child in element.findall(tag)]
        outcome, child = found[0] if found else ("passed", element)
        key = f"{element.get('classname')}.{element.get('name')}".lstrip(".")
        assert key not in cases, f"{key} has two verdicts"
        cases[key] = XmlCase(outcome, child.get("message", ""), "".join(element.itertext()))
    return cases


def run_errors(path):
    """The messages of the cases that stand for the run itself, and not for a test."""
    errors = ElementTree.parse(path).iterfind(".//testcase[@classname='rigrun']/error")
    return [error.get("message") for error in errors]


def contents(*folders):
    """The text of every file in these folders."""
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path.read_text(errors="replace") for path in paths]


@dataclass
class Result:
    code: int
    output: str
    out: Path

    def __repr__(self):
        return f"exit {self.code}:\n{self.output[-6000:]}"

    @cached_property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def counts(self):
        return self.summary["counts"]

    @cached_property
    def cases(self):
        return read_junit(self.out / "junit.xml")

    @property
    def outcomes(self):
        """By bare test name."""
        return {key.rpartition(".")[2]: case.outcome for key, case in self.cases.items()}

    def case(self, name):
        (found,) = (case for key, case in self.cases.items() if f".{key}".endswith(f".{name}"))
        return found

    def found(self, kind):
        """The tests that the gate lists as new, known, fixed, flaky, order_dependent or missing."""
        return sorted(finding["test"].rpartition("::")[2] for finding in self.summary[kind])


class Running:
    def __init__(self, process, log, out):
        self.process, self._log, self._out = process, log, out

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def finish(self, seconds=600):
        return Result(self.process.wait(seconds), self.output, self._out)


class Project:
    """A user's folder, with a cache and a lock folder of its own."""

    def __init__(self, base):
        self.path, self.bin = base / "project", base / "bin"
        self.out = self.path / "out"
        (self.path / ".git").mkdir(parents=True)  # Configuration is not looked for above this.
        self.bin.mkdir()
        NO_INDEX.mkdir(parents=True, exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS + FOREIGN)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env |= {
            MARK: str(base),
            "PATH": os.pathsep.join([str(self.bin), str(SCRIPTS), os.environ["PATH"]]),
            "VIRTUAL_ENV": sys.prefix,
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PYTHON_INSTALL_MIRROR": NO_INDEX.as_uri(),
            "DOCKER_HOST": f"unix://{self.bin}/no-engine",
            "RIGRUN_CACHE_DIR": str(base / "cache"),
            "RIGRUN_LOCK_DIR": str(base / "locks"),
            "RIGRUN_TORCH_CPU_INDEX": NO_INDEX.as_uri(),
            # Loading the installed plugins takes a second. A test that wants one says `-p`.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        self.starts_anew = False
        """Whether every command is to start as a user's does, and none as a fork."""
        self._runs = 0
        self._forks = []

    def write(self, name, content="", *, executable=False):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(content).lstrip("\n"))
        if executable:
            path.chmod(0o755)
        return path

    def read(self, name):
        return (self.path / name).read_text()

    def lines(self, name):
        return self.read(name).splitlines() if (self.path / name).exists() else []

    def wait_for(self, name):
        wait_for((self.path / name).exists)

    def start(self, *argv, env=None, out=None, **options):
        """Start a program. `out` is where its reports are expected, by default `self.out`."""
        words, whole_env, log = [str(w) for w in argv], self.env | (env or {}), self._next_log()
        if options or self.starts_anew or not preloaded.can_run(words, whole_env):
            with log.open("w") as file:
                streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                process = subprocess.Popen(words, cwd=self.path, env=whole_env, **streams | options)
        else:
            self._forks.append(process := preloaded.Fork(words, self.path, whole_env, log))
        return Running(process, log, self.path / (out or self.out))

    def run(self, *argv, **options):
        return self.start(*argv, **options).finish()

    def _next_log(self):
        self._runs += 1
        return self.bin.parent / f"run-{self._runs}.log"

    def rigrun(self, task, *args, **options):
        """`rigrun TASK --out out ARGS`. Use `run` for a task that has no `--out`."""
        return self.run("rigrun", task, "--out", options.get("out", "out"), *args, **options)

    def pytest(self, *args, **options):
        return self.rigrun("pytest", *args, **options)

    def paste(self, command):
        """Run a command that a report has given, with its own reports in the folder `again`."""
        command = command.replace('"$(mktemp -d)"', shlex.quote(str(self.path / "again")))
        return self.run("sh", "-c", f"cd / && {command}", out="again")

    def processes(self):
        """Whatever this project's commands started that is still alive."""
        # The kernel shows a fork with the variables of the process that it was made from.
        found, forks = [], {fork.pid for fork in self._forks if fork.poll() is None}
        for process in psutil.process_iter():
            try:
                if process.pid in forks or process.environ().get(MARK) == self.env[MARK]:
                    found.append(process)
            except psutil.Error:
                continue
        return found
