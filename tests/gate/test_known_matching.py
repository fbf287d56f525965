"""The indexed matcher of known failures finds what trying every entry in turn finds."""

import random
import re

import pytest

from rigrun.gate.known import Entry, Matcher, _junit_name
from rigrun.model.case import Case
from rigrun.model.events import Header

PIECES = ["a", "b", "ab", "aa", "/", ".py", "::", ".", "[", "]", "?", "\n", "é"]


def naive(entries, case):
    wholes = (case.id, case.key, f"{case.classname}.{case.name}")
    names = [*wholes, *(whole.partition("[")[0] for whole in wholes)]
    found = [
        entry
        for entry in entries
        if any(
            re.fullmatch(".*".join(map(re.escape, spelling.split("*"))), name, re.DOTALL)
            for spelling in (entry.test.strip(), _junit_name(entry.test.strip()))
            for name in names
        )
    ]
    return sorted(found, key=lambda entry: "*" in entry.test)


@pytest.mark.parametrize("seed", range(10))
def test_the_same_entries_in_the_same_order_as_a_naive_search(seed):
    chance = random.Random(seed)
    pieces = PIECES[: chance.randint(2, len(PIECES))]

    def word(*more):
        return "".join(chance.choices([*pieces, *more], k=chance.randint(0, 6)))

    entries = [Entry(test=word("*", "*", "*"), reason=str(n)) for n in range(150)]
    matcher = Matcher(entries, Header("cell"))
    for _ in range(50):
        case = Case(word("*"), word(), word(), "failed")
        assert matcher.find(case) == naive(entries, case), case


def test_exact_names_come_first_and_each_entry_once_in_the_files_order():
    names = ["*", "t/a.py::test_x[1]", "t/a.py::*", "t.a.test_x", "t/a.py::test_x", "t/b.py::*"]
    entries = [Entry(test=name, reason="old") for name in names]
    case = Case("t/a.py::test_x[1]", "t.a", "test_x[1]", "failed")
    assert Matcher(entries, Header("cell")).find(case) == [entries[n] for n in (1, 3, 4, 0, 2)]


@pytest.mark.parametrize(
    ("stored", "now"),
    [
        ("worker-1", "worker-0"),
        ("worker-0", "worker-0"),
        ("worker-1-rank1", "worker-0-rank1"),
        ("ops_test", "ops_test-worker-3-2"),
    ],
)
def test_an_entry_for_a_crash_at_exit_holds_under_the_name_of_format_1(stored, now):
    case = Case(f"unit::{now} exit", "unit", f"{now} exit", "errored", fault="crash", phase="exit")
    entries = [Entry(f"unit::{name} exit", "why", crash=True) for name in (stored, "other")]
    assert Matcher(entries, Header("unit")).find(case) == entries[:1]
