"""The indexed `skip_dict` lists name the tests that trying every key and word in turn names."""

import random
import re
from pathlib import PurePosixPath

import pytest

from rigrun.model import case
from rigrun.plan import name_lists

# Letters whose cases are not one to one: sharp s, long s, the Turkish i, the sigmas.
ODD = "\u00df\u1e9e\u017f\u0130\u0131\u03a3\u03c3\u03c2sSiI"


def naive(tables, test):
    def same_file(key):
        paths = (
            [p for p in PurePosixPath(path).parts if p.strip("/.")] for path in (key, test.file)
        )
        short, long = sorted(paths, key=len)
        return short and long[-len(short) :] == short

    names = re.split("/|::", test.id)
    words = (word for table in tables for key in table if same_file(key) for word in table[key])
    return any(w and re.search(re.escape(w), name, re.I) for w in words for name in names)


@pytest.mark.parametrize("letters", ["abAB*.[", ODD], ids=["ascii", "odd"])
@pytest.mark.parametrize("seed", range(10))
def test_the_same_tests_as_a_naive_search(tmp_path, seed, letters):
    chance = random.Random(seed)

    def word(*lengths):
        return "".join(chance.choices(letters, k=chance.choice(lengths)))

    def path():
        folders = chance.choices(["a", "b", "..", ".", ""], k=chance.randint(0, 3))
        return "/".join([*folders, chance.choice(["x.py", "y.py", "xx.py", ""])])

    tables = [{path(): [word(0, 2, 3, 3) for _ in range(3)] for _ in range(6)} for _ in range(4)]
    for number, table in enumerate(tables):
        (tmp_path / f"{number}.py").write_text(f"skip_dict = {table!a}")
    listed = name_lists.read(map(str, tmp_path.iterdir()))
    files = [path() for _ in range(400)]
    tests = [case.Test(f"{file}::{word(3, 8)}", "", "", file) for file in files]
    expected = [naive(tables, test) for test in tests]
    assert [test in listed for test in tests] == expected
    assert set(expected) == {True, False}
