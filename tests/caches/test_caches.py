"""`--caches`: compiled kernels outlive the run, and a doubtful one is never used."""

import os
import shutil
from pathlib import Path

import pytest

from support import standins
from support.faults import write
from support.harness import need, wait_for

KERNEL = (
    "from pathlib import Path",
    "def compile(name, variable='TRITON_CACHE_DIR', size=10):",
    "    path = Path(os.environ[variable], name, 'kernel.so')",
    "    if not path.exists():",
    "        ran(name); path.parent.mkdir(parents=True, exist_ok=True)",
    "        path.write_bytes(bytes(size))",
)


def compiled(project, *args, code=0, task=("pytest",), **options):
    project.write("ran")
    result = project.rigrun(*task, *args, **options)
    assert result.code == code, result
    return project.lines("ran")


@pytest.mark.parametrize("task", [["run", "s"], ["ci.p"]], ids=" ".join)
def test_keep_outlives_the_run_until_the_driver_changes_and_fresh_never_does(project, task):
    standins.nvidia(project, 1)
    project.write("rigrun.toml", "[suites.s]\npytest = []\n[pipelines.p]\nsuites = ['s']")
    write(
        project,
        "test_a.py",
        *KERNEL,
        "def test_a():",
        "    compile('a'); compile('b', 'TORCHINDUCTOR_CACHE_DIR')",
        "    assert os.environ['TRITON_CACHE_AUTOTUNING'] == '1'",
    )
    modes = ["keep", "keep", "fresh", "fresh", "keep"]
    counts = [len(compiled(project, "--caches", mode, task=task)) for mode in modes]
    assert counts == [2, 0, 2, 2, 0]
    smi = project.bin / "nvidia-smi"
    smi.write_text(smi.read_text().replace("580.1", "590.1"))
    assert compiled(project, "--caches", "keep", task=task) == ["a", "b"]


def test_a_pipelines_container_finds_what_the_last_one_compiled(project, podman):
    suite = "[suites.s]\npytest = []\ncaches = 'keep'"
    project.write("rigrun.toml", f"{suite}\n[pipelines.job]\nsuites = ['s']\n{podman.table()}")
    write(project, "test_a.py", *KERNEL, "def test_a(): compile('a'); open('/in-image')")
    assert [compiled(project, task=["ci.job"]) for _ in range(2)] == [["a"], []]


def test_what_a_killed_run_or_a_crashed_worker_wrote_is_not_trusted(project):
    write(
        project,
        "test_a.py",
        *KERNEL,
        "def test_a():",
        "    compile('old')",
        "    if os.getenv('THEN'):",
        "        compile('new'); compile('library', 'TORCHINDUCTOR_CACHE_DIR')",
        "        exec(os.environ['THEN'])",
    )
    keep = ("--caches", "keep")
    assert compiled(project, *keep) == ["old"]
    hangs = {"THEN": "open('hung', 'w'); time.sleep(600)"}
    running = project.start("rigrun", "pytest", "--out", "out", *keep, env=hangs)
    project.wait_for("hung")
    running.process.kill()
    running.finish()
    wait_for(lambda: not project.processes())
    assert compiled(project, *keep, code=1, env={"THEN": "os.abort()"}) == ["new", "library"]
    assert compiled(project, *keep, env={"THEN": "pass"}) == ["library"]


def test_the_folders_unused_for_longest_make_room(project):
    project.write(
        "rigrun.toml", "".join(f"[suites.{s}]\npytest = []\ncaches = 'keep'\n" for s in "abc")
    )
    write(project, "test_a.py", *KERNEL, "def test_a(): compile('k', size=400_000)")
    limit = {"RIGRUN_CACHES_MIB": "1"}
    counts = [len(compiled(project, task=["run", suite], env=limit)) for suite in "abacab"]
    assert counts == [1, 1, 0, 1, 0, 1]
    wrong = project.rigrun("run", "a", env={"RIGRUN_CACHES_MIB": "1G"})
    assert (wrong.code, "RIGRUN_CACHES_MIB" in wrong.output) == (2, True)


def test_a_real_extension_is_kept_but_not_past_a_lock_or_an_older_looking_header(
    project, torch_python
):
    need(shutil.which("c++"), "a C++ compiler")
    project.write("value.cpp", '#include "value.h"\nextern "C" int value() { return VALUE; }')
    header = project.write("value.h", "#define VALUE 1\n")
    write(
        project,
        "test_a.py",
        "from torch.utils.cpp_extension import load",
        "def test_value():",
        "    path = load('value', ['value.cpp'], is_python_module=False)",
        "    ran(ctypes.CDLL(path).value()); ran(os.stat(path).st_mtime_ns); ran(path)",
    )
    flags = ("--caches", "keep", "--interpreter", torch_python, "--timeout", "60")
    first = compiled(project, *flags)
    assert compiled(project, *flags) == first
    before = header.stat()
    header.write_text("#define VALUE 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (first[0], compiled(project, *flags)[0]) == ("1", "2")
    Path(first[2]).with_name("lock").touch()
    assert compiled(project, *flags)[0] == "2"


@pytest.mark.parametrize("kernels", [1, 12])
def test_a_run_that_mostly_compiles_names_the_flag(project, kernels):
    write(
        project,
        "test_a.py",
        *KERNEL,
        "def test_a():",
        f"    for n in range(12): time.sleep(0.45); compile(str(n % {kernels}))",
    )
    result = project.pytest(env={"TRITON_CACHE_DIR": str(project.path / "triton")})
    assert any("--caches keep" in note for note in result.summary["notes"]) == (kernels == 12)
