"""`report.gate --expect`: every job that `ci.matrix` planned must have left a report."""

import json
import shutil
import sys

import pytest

MINOR = f"3.{sys.version_info.minor}"
ROW = {"session": "a", "suite": "a", "python": MINOR, "device": "cpu", "abi": 1, "shard": "1/1"}


def gate(project, *rows, path="reports", out="merged"):
    return project.rigrun("report.gate", path, "--expect", json.dumps({"include": rows}), out=out)


def problems(result):
    return [problem["text"].partition(";")[0] for problem in result.summary["problems"]]


@pytest.fixture
def project(project):
    project.write("rigrun.toml", "[suites.a]\npytest = []")
    project.write("test_a.py", "def test_one(): ...\ndef test_two(): ...")
    return project


def test_a_cell_or_a_shard_without_a_report_is_red_and_named(project):
    project.write("cells.json", project.run("rigrun", "ci.matrix", "--shards", "2").output)
    for index in (1, 2):
        project.rigrun("run", "a", "--device=cpu", f"--shard={index}/2", out=f"reports/{index}")
    arguments = ("report.gate", "reports", "--expect", "cells.json")
    assert project.rigrun(*arguments, out="whole").code == 0
    assert project.rigrun("report.gate", "whole", *arguments[2:]).code == 0

    shutil.rmtree(project.path / "reports/2")
    result = project.rigrun(*arguments)
    assert (result.code, problems(result)) == (1, ["shard 2/2 is missing"]), result
    shutil.rmtree(project.path / "reports/1")
    result = project.rigrun(*arguments)
    assert f"a-{MINOR}(cpu-abi1): the report is missing (shard 1/2, 2/2)" in problems(result)


def test_a_report_stands_only_for_its_own_cell(project):
    project.rigrun("run", "a", "--device=cpu", out="reports")
    others = [{"suite": "b"}, {"python": "3.1"}, {"device": "cuda"}, {"axes": {"dtype": "fp16"}}]
    rows = [ROW | other | {"session": next(iter(other))} for other in others]
    result = gate(project, *rows, ROW | {"runner": "large"}, ROW | {"session": "abi", "abi": 0})
    assert (result.code, result.counts["passed"]) == (1, 2), result
    names = ("suite", "python", "device", "axes", "abi")
    assert problems(result) == [f"{name}: the report is missing" for name in names]
    assert project.rigrun("report.gate", "merged").code == 1


def test_each_combination_of_a_matrix_is_expected(project):
    project.write("rigrun.toml", '[suites.a]\npytest = []\nmatrix.dtype = ["fp16", "bf16"]')
    fp16, bf16 = json.loads(project.run("rigrun", "ci.matrix").output)["include"]
    project.rigrun("run", "a", "--device=cpu", "--abi=1", "--axis=dtype=fp16", out="reports")
    assert gate(project, fp16 | {"abi": None}).code == 0
    assert problems(gate(project, fp16, bf16)) == [f"{bf16['session']}: the report is missing"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("", "--expect is empty"),
        ("absent.json", "absent.json: No such file"),
        ('{"include": [', "--expect: not JSON"),
        ('{"include": []}', "--expect: include: expected a list that is not empty"),
        ('{"include": [{"session": "a"}]}', "--expect: include[0]: missing key `suite`"),
        (json.dumps({"include": [ROW | {"shard": "3/2"}]}), "'3/2' is not a shard"),
    ],
)
def test_a_wrong_list_of_jobs_is_refused(project, given, said):
    result = project.rigrun("report.gate", "reports", "--expect", given)
    assert (result.code, said in result.output) == (2, True), result
