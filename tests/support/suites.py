"""Small suites, known failures and shards for the tests to run."""

import shutil
import subprocess
from pathlib import Path

from support.harness import need

GOOD = '[suites.kernels]\npytest = ["tests"]\ntimeout = "1m30s"\n'

MIXED = """
import os, pytest
def test_passes(): pass
def test_fails(): assert 0
def test_crashes(): os.abort()
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_dtypes(dtype): assert dtype == "fp16"
"""


def entry(test, *keys):
    return "\n".join(["[[known]]", f'test = "{test}"', 'reason = "tracked"', *keys, ""])


SIX = """
    import pytest

    @pytest.mark.parametrize("n", range(6))
    def test_n(n): pass
"""


def shard(project, which, *args, task=("pytest",), out=None, **options):
    out = out or f"shards/{which.partition('/')[0]}"
    return project.rigrun(*task, "--workers", "1", "--shard", which, *args, out=out, **options)


def shards(project, count, *args, **options):
    return [shard(project, f"{i}/{count}", *args, **options) for i in range(1, count + 1)]


def gate(project, *args):
    return project.rigrun("report.gate", "shards", *args, out="merged")


def run(project, table, *flags, **options):
    project.write("rigrun.toml", f"[suites.s]\n{table}")
    return project.rigrun("run", "s", *flags, **options)


NOXFILE = "import rigrun.sessions\nrigrun.sessions.register()"


def several(project, door, *suites):
    """The command that runs these suites through `run`, `nox` or a `pipeline`. Flags may follow."""
    if door == "nox":
        project.write("noxfile.py", NOXFILE)
        return ["nox", "--no-venv", "-s", *suites, "--"]
    if door == "pipeline":
        name = "-".join(suites)
        table = f"\n[pipelines.{name}]\nsuites = {list(suites)}\n"
        project.write("rigrun.toml", project.read("rigrun.toml") + table)
        return ["rigrun", f"ci.{name}"]
    return ["rigrun", "run", ",".join(suites)]


def compile_gtest(source, path):
    need(shutil.which("g++") and Path("/usr/include/gtest").exists(), "g++ and googletest")
    argv = ["g++", "-x", "c++", "-", "-o", path, "-lgtest", "-lgtest_main", "-pthread"]
    subprocess.run(argv, input=source, text=True, check=True)
    return path
