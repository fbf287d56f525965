"""Output folders of runs that never took place, written with rigrun's own journal and reports."""

import uuid
from contextlib import closing

from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.model.case import Case
from rigrun.model.events import Header, Selected
from rigrun.results import junit_out
from rigrun.results.journal import Journal


def case(test, outcome="passed", **fields):
    """`test` is a function in t.py, or a whole id."""
    file, _, name = (test if "::" in test else f"t.py::{test}").partition("::")
    fields.setdefault("message", "assert 0" if outcome == "failed" else "")
    return Case(f"{file}::{name}", file.removesuffix(".py"), name, outcome, **fields)


def store(folder, *cases, selected=None, killed_before=(), known=None, **header):
    """With `killed_before`, the run has no end, and those tests no result."""
    header = {"suite": "s", "device": "cpu", "python": "3.11.7", "runner": "pytest"} | header
    name = "-".join([header["suite"], header["python"], header["device"]])
    name += "".join(f"-{value}" for value in header.get("axes", {}).values())
    header = Header(name, run=uuid.uuid4().hex, interpreter="python", **header)
    with closing(Journal(folder, header)) as journal:
        tests = [(c.id, c.classname, c.name) for c in (*cases, *map(case, killed_before))]
        for event in (Selected(tests, **selected or {}), *cases):
            journal.write(event)
        if not killed_before:
            judged = judge(journal.assembly.run(1), Policy(known)).run
            journal.end(judged)
            junit_out.write([junit_out.Suite(judged, [])], folder / "junit.xml")
    return str(folder)
