"""Patterns for changed paths."""

import pytest

from rigrun.base.globs import in_filter, matches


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
        ("*", "server.rb", "src/k.py"),
        ("docs/*", "docs/a.md", "docs/mona/a.md"),
        ("docs/**", "docs/mona/a.md", "a/docs/b.md"),
        ("**.js", "src/js/app.js", "three.js/a.py"),
        ("**/*.md", "a/b.md", "a.md/b.py"),
        ("v?", "v1", "v1/a.py"),
        ("v[0-9]", "v1", "v1/a.py"),
        ("*/docs", "a/docs/b/c.md", "a/b/docs/c.md"),
        ("**/docs", "a/b/docs/c.md", "a/mydocs/c.md"),
        ("lib*/", "lib2/a/b.py", "a/lib/b.py"),
        ("app/[id]", "app/[id]/a.js", "app/i/a.js"),
        ("*.jsx?", "page.js", "page.j"),
        ("v[0-9]+.md", "v10.md", "v.md"),
        ("src/c++", "src/c++/a.cc", "src/c/a.c"),
    ],
)
def test_a_path_pattern_matches_as_in_a_workflow(pattern, inside, outside):
    assert (in_filter(inside, [pattern]), in_filter(outside, [pattern])) == (True, False)


def test_outside_a_filter_a_wildcard_that_fits_a_folder_covers_its_files():
    assert matches("checkpoint-1/weights", ["checkpoint*"])
    assert not in_filter("checkpoint-1/weights", ["checkpoint*"])
