"""rigrun as a user installs it: away from the checkout, and used from an empty folder."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.harness import ROOT, need

PYTHON = f"3.{sys.version_info.minor}"


def run(*argv, cwd=None):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository that holds the working tree as it would be committed."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "git and a checkout")
    copy = tmp_path / "source"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *step, cwd=copy)
    return copy


def install(wanted, venv):
    """Returns the contents of the package's files, by name."""
    run(find_uv_bin(), "venv", "--python", sys.executable, venv)
    run(find_uv_bin(), "pip", "install", "--python", venv, wanted)
    paths = (path for path in venv.glob("lib/*/site-packages/rigrun/**/*") if path.is_file())
    return {path.relative_to(venv): path.read_bytes() for path in paths}


def test_an_installed_copy_runs_a_bundled_suite(project, source, tmp_path, torch_python):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path / "dist", source)
    (wheel,), venv = (tmp_path / "dist").glob("*.whl"), tmp_path / "venv"
    assert install(wheel, venv) == install(f"git+{source.as_uri()}", tmp_path / "from-git")
    shutil.rmtree(source)
    project.env |= {
        "VIRTUAL_ENV": str(venv),
        "PATH": f"{venv}/bin:{project.env['PATH']}",
        "RIGRUN_CACHE_DIR": str(ROOT / ".nox" / "rigrun-cache"),  # holds `torch_python`
    }

    result = project.rigrun("run", "attention", "--device", "cpu", "--", "-m", "smoke")
    assert result.code == 0, result
    assert result.counts["passed"] > result.counts["skipped"]
    assert result.summary["cells"][0]["header"]["interpreter"] == torch_python
    assert "PASSED attention" in project.read("out/report.html")

    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    session = f"attention-{PYTHON}(cpu-abi1)"
    assert str(venv) in project.run("nox", "-s", session, "--", "--dry-run").output
    one = next(key for key, case in result.cases.items() if case.outcome == "passed")
    result = project.run("nox", "-s", session, "--", "--out", "nox", f"--only={one}", out="nox")
    assert (result.code, list(result.cases)) == (0, [one]), result
