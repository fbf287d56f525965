"""Patterns for changed paths."""

import pytest

from rigrun.base.globs import matches


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("src", "src/a/b.py", "src2/b.py"),
        ("*.md", "README.md", "docs/a.md"),
        ("**/*.md", "README.md", "a.mdx"),
        ("a/**/b[1].c", "a/x/y/b[1].c", "a/x/b2.c"),
        ("src/*.[ch]", "src/a.h", "src/a.o"),
        ("v[0-9]/[!a]", "v2/b", "v2/a"),
        ("a[^x]b", "a-b", "a/b"),
        (r"\[id\]", "[id]/a", "i/a"),
        ("[z-a]/[", "[z-a]/[", "b/["),
        ("./src/", "src/a.py", "lib/src/a.py"),
    ],
)
def test_a_path_pattern_matches_as_in_a_workflow(pattern, inside, outside):
    assert (matches(inside, [pattern]), matches(outside, [pattern])) == (True, False)
