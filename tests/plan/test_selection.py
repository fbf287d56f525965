"""What is selected is what pytest collected."""

import random

import pytest

ODD_MARKERS = [
    "timeout(float('inf'))",
    "timeout(float('nan'))",
    "timeout(10**400)",
    "timeout(-1e9)",
    "timeout('soon')",
    "devices(10**30)",
    "together('\\udc80')",
    "xdist_group(name=object)",
]
MARKERS = ["slow", "skip", "xfail", "alone", "together('a')", "timeout(600)", *ODD_MARKERS]
PIECES = ["a", "B", "0", " ", "*", "[", "]", "::", "#2", "/", ".py", "é", "\n", "\\", '"', "\udc80"]
RECORD = """
import pytest

def pytest_collection_finish(session):
    if session.config.option.collectonly:
        open("collected", "w").writelines(ascii(item.nodeid) + "\\n" for item in session.items)

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    with open("ran", "a") as file: file.write(ascii(item.nodeid) + "\\n")
"""


@pytest.mark.parametrize("marker", ODD_MARKERS)
def test_an_odd_marker_value_loses_no_test(project, marker):
    project.write(
        "test_a.py",
        f"""
        import pytest
        @pytest.mark.{marker}
        def test_marked(): pass
        @pytest.mark.parametrize("n", range(3))
        def test_wrong(n): assert 0
        """,
    )
    project.write("test_b.py", "import pytest\npytest.importorskip('nonesuch')")
    result = project.pytest("--workers", "1")
    assert result.counts == {"total": 5, "passed": 1, "failed": 3, "errored": 0, "skipped": 1}


def random_file(chance, size):
    lines = ["import pytest"]
    for number in range(5):
        ids = ["".join(chance.choices(PIECES, k=chance.randrange(4))) for _ in range(size // 5)]
        in_class = chance.random() < 0.3
        function = [
            *(f"@pytest.mark.{marker}" for marker in chance.sample(MARKERS, chance.randrange(3))),
            f"@pytest.mark.parametrize('n', range({len(ids)}), ids={ids!a})",
            f"def test_{number}({'self, ' if in_class else ''}n): pass",
        ]
        lines += [f"class Test{number}:", *(f" {f}" for f in function)] if in_class else function
    return "\n".join(lines)


@pytest.mark.parametrize(("seed", "size"), [(0, 5), (1, 20), (2, 20), (3, 100), (4, 1000)])
def test_the_selection_is_what_plain_pytest_collects(project, seed, size):
    chance = random.Random(seed)
    files = ["test_a.py", "sub dir/test_b.py", "sub.dir/test_c.py"]
    for name in files:
        project.write(name, random_file(chance, size))
    project.write("conftest.py", RECORD)
    filters = [[], ["-m", "not slow"], ["-k", "not test_1"], ["--deselect", "test_a.py::test_2"]]
    twice = ["--keep-duplicates", *files, chance.choice(files)]
    args = [*chance.choice(filters), *(twice if seed % 2 else [])]

    assert project.run("pytest", "--collect-only", "-qq", *args).code == 0
    result = project.pytest("--workers", "2", "--", *args)

    collected = project.lines("collected")
    assert (result.code, result.counts["total"]) == (0, len(collected)), result
    assert sorted(project.lines("ran")) == sorted(collected)
