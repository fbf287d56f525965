import re
from pathlib import Path

import pytest


@pytest.fixture
def run_suite(project, torch_python):
    """Run a bundled suite on the CPU. Each worker spends seconds on torch's lazy imports."""
    project.env["OMP_NUM_THREADS"] = "1"

    def run(name, *pytest_args, workers=1, **options):
        flags = ["--device", "cpu", "--interpreter", torch_python, "--workers", workers]
        return project.rigrun("run", name, *flags, "--", *pytest_args, **options)

    return run


@pytest.fixture
def plant(run_suite):
    """Run a suite with bugs from bugs/, each under the tests of its own `-k` expression.

    For each bug, this gives the failed tests' messages by name, and how many tests passed.
    """

    def run(suite, **selections):
        env = {"PYTHONPATH": str(Path(__file__).parent / "bugs"), "BUGS": " ".join(selections)}
        chosen = " or ".join(f"(bug{n}] and ({k}))" for n, k in enumerate(selections.values()))
        result = run_suite(suite, "-p", "planting", "-k", chosen, env=env)
        assert (result.code, result.counts["errored"], result.counts["skipped"]) == (1, 0, 0), (
            result
        )
        failures, passed = [{} for _ in selections], [0] * len(selections)
        for key, case in result.cases.items():
            number = int(re.search(r"bug(\d+)\]$", key)[1])
            name = key[key.rindex(".test_") + 1 :].replace(f"-bug{number}]", "]")
            if case.outcome == "passed":
                passed[number] += 1
            else:
                failures[number][name] = case.message
        return dict(zip(selections, zip(failures, passed, strict=True), strict=True))

    return run
