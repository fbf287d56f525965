"""logs/rigrun.log, where rigrun says what it decided."""

import pytest

from support import standins
from support.faults import write
from support.suites import several

SECRET = "hunter2-hunter2"


@pytest.mark.parametrize("door", ["run", "pipeline"])
def test_each_cell_and_the_root_log_rigruns_decisions_without_secrets(project, door):
    standins.nvidia(project, 1)
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('word', [os.environ['API_TOKEN']])",
        "def test_crashes(word): segfault()",
        "def test_next(): pass",
    )
    project.write("rigrun.toml", "[suites.a]\npytest = []\n[suites.b]\ncommand = ['true']")
    argv = (*several(project, door, "a", "b"), "--out", "out", "--workers", "1")
    project.run(*argv, "--", "-o", f"key={SECRET}", env={"API_TOKEN": SECRET})
    (cell,) = (path.read_text().lower() for path in project.out.glob("a-*/logs/rigrun.log"))
    root = project.read("out/logs/rigrun.log")
    assert [word for word in ("lease", "worker", "start", "replac") if word not in cell] == []
    assert root
    assert SECRET not in cell + root


def test_a_run_of_one_cell_replaces_the_log_of_the_last(project):
    project.write("test_a.py", "def test_one(): pass")
    for _ in range(2):
        project.pytest()
    assert [path.name for path in project.out.glob("logs/rigrun*")] == ["rigrun.log"]
