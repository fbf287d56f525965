"""Reading a journal that is huge or damaged."""

import json
import resource

import pytest


@pytest.mark.parametrize(
    "bulk",
    [{"detail": "d" * 30_000, "output": "o" * 30_000}, {"properties": {"dump": "p" * 60_000}}],
    ids=["tracebacks", "properties"],
)
def test_300_mb_of_text_are_gated_in_256_mb(project, bulk):
    tests = [(f"t.py::test_{n}", "t", f"test_{n}") for n in range(5001)]
    text = {"message": "wrong", **bulk}
    journal = project.write("run/journal.jsonl")
    with journal.open("w") as file:

        def write(event, **fields):
            print(json.dumps({"event": event, **fields}), file=file)

        write("header", cell="big", format=1, run="1")
        write("selected", tests=tests)
        for number, (test, classname, name) in enumerate(tests):
            result = {"outcome": "failed", **text} if number else {"outcome": "passed"}
            write("case", id=test, classname=classname, name=name, **result)
        write("ended", seconds=1)
    small = (256 << 20,) * 2
    result = project.rigrun(
        "report.gate", journal, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, small)
    )
    journal.unlink()
    assert (result.code, "Traceback" in result.output) == (1, False), result
    assert (result.counts["passed"], result.counts["failed"]) == (1, 5000)
    assert len(result.cases) == 5001


def test_a_damaged_line_in_the_middle_fails_the_gate(project):
    project.write("test_a.py", "def test_one(): pass")
    assert project.pytest().code == 0
    lines = (project.out / "journal.jsonl").read_bytes().splitlines(keepends=True)
    cut_short, wrong_type = b'{"event":"problem","text":"the GPU fell', b'{"event":"case","id":7}'
    for damage in (cut_short, b"\0" * 64, wrong_type, b"\xff"):
        damaged = [*lines[: len(lines) // 2], damage + b"\n", *lines[len(lines) // 2 :]]
        project.write("copy/journal.jsonl").write_bytes(b"".join(damaged))
        result = project.rigrun("report.gate", "copy", out="gated")
        assert (result.code, result.counts["passed"]) == (1, 1), (damage, result)
