"""Editing the file of known failures changes only what it must."""

import itertools
import stat

import pytest

from rigrun.base.errors import UsageError
from rigrun.gate import known
from rigrun.gate.known import Entry
from rigrun.triage import known_file

NEW = Entry(test='t[*"\\\n\x1b\x7f é😀]', reason="#", exact=True, abi=0, axes={"a b": "1"})

TABLES = """\
# About the file [1]
format = 1 # = [
  [[ "known" ]] # first
  test = 'a'
  reason = '''
[[known]]
# no comment'''
[known.axes]
dtype = ["x", # ]
  "y"]
# On b
[[known]]
test = "b"
axes.dtype = "x"
reason = "r"

[[known]]
test = "c"
reason = "r\""""
ARRAY = """\
known = [ # entries
  # On a
  {test = "a", reason = "}, #"}, # beside a
  # On b
  {test = "b", reason = "r", axes = {dtype = ["x"]}},
  {test = "c", reason = "r"} # no comma,
]
format = 1
"""
SPELLINGS = [
    TABLES,
    ARRAY,
    'known=[{test="a",reason="r"},{test="b",reason="r"} ,{test="c",reason="r"}]',
    '"known" = [{test="a",reason="r"}\n, {test="b",reason="r"} # ,\n, {test="c",reason="r"}\n]',
]


def edit(path, action, argument):
    with known_file.opened(path) as file:
        getattr(file, action)(argument)
    return known.load(str(path))


@pytest.mark.parametrize("source", [*SPELLINGS, "", "# Nothing yet", "known = []", "format = 1"])
@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-16")]
)
def test_every_spelling_is_edited_in_its_own_form(tmp_path, source, newline, encoding):
    path, data = tmp_path / "known.toml", source.replace("\n", newline).encode(encoding)
    path.write_bytes(data)
    entries = known.load(str(path))
    assert edit(path, "add", {"a\rcause": [NEW]}) == (*entries, NEW)
    added = path.read_bytes().decode(encoding)
    characters = iter(added)
    assert all(character in characters for character in data.decode(encoding))
    if "\n" in source:
        assert not {"\r", "\n"} & set(added.replace(newline, ""))
    for count in range(1, len(entries) + 1):
        for dropped in itertools.combinations(range(len(entries)), count):
            path.write_bytes(data)
            left = edit(path, "drop", dropped)
            assert left == tuple(e for n, e in enumerate(entries) if n not in dropped)
            assert ("# On b" in path.read_text(encoding)) >= (
                "# On b" in source and 1 not in dropped
            )


def expand(sketch):
    """A word is an entry, in capitals one that known.accept wrote. A `|` ends a line."""
    lines = []
    for line in sketch.split("|"):
        table = ["[[known]]", f'test = "test_{line}"', 'reason = "r"']
        lines += [*table, *['fails_with = "*"'] * line.isupper()] if line.isalpha() else [line]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("before", "dropped", "after"),
    [
        ("# top||# 1|a||# 2|b||# 3|c", "a", "# top||# 2|b||# 3|c"),
        ("# top||# 1|a||# 2|b||# 3|c", "b", "# top||# 1|a||# 3|c"),
        ("# top||# 1|a|# 2|b|# 3|c", "ac", "# top||# 2|b"),
        ("# top|a||# 2|b", "a", "# top||# 2|b"),
        ("# top|a||b", "ab", "# top"),
        ("a||# group|b||c||# 4|d", "b", "a||# group|c||# 4|d"),
        ("a||# group|b||c||# 4|d", "bc", "a||# 4|d"),
        ("a||# test_b is slow|b||c", "b", "a||c"),
        ("a|# below a||# section||b||# end", "a", "# section||b||# end"),
        ("a|# below a||b||# end", "b", "a|# below a||# end"),
        ("# Cause: x|A||# 2|B||# Cause: y|C", "A", "# Cause: x||# 2|B||# Cause: y|C"),
        ("# Cause: x|A||B||# Cause: y|C", "AB", "# Cause: y|C"),
        ("# Cause: x|A||b", "A", "b"),
    ],
)
def test_a_comment_stays_as_long_as_what_it_is_about(tmp_path, before, dropped, after):
    path = tmp_path / "known.toml"
    path.write_text(expand(before))
    edit(path, "drop", [n for n, e in enumerate(known.load(str(path))) if e.test[-1] in dropped])
    assert path.read_text() == expand(after)


def test_an_entry_in_an_array_takes_its_comments_along(tmp_path):
    path = tmp_path / "known.toml"
    path.write_text(ARRAY)
    edit(path, "drop", [0])
    lines = ARRAY.splitlines()
    assert path.read_text().splitlines() == [lines[0], *lines[3:]]


def test_a_link_and_a_mode_are_kept_and_a_bad_entry_changes_nothing(tmp_path):
    real, link = tmp_path / "lists" / "real.toml", tmp_path / "link.toml"
    link.symlink_to(real)
    edit(link, "add", {})
    real.chmod(0o640)
    assert edit(link, "add", {"x": [NEW]}) == (NEW,)
    with pytest.raises(UsageError, match="unknown value 'npu'"):
        edit(link, "add", {"x": [Entry(test="t", reason="r", device="npu")]})
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert (known.load(str(real)), [*real.parent.iterdir()]) == ((NEW,), [real])
