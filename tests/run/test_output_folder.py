"""Where reports go, and what happens when they cannot be written."""

import subprocess
from xml.etree import ElementTree

import pytest

from support.faults import write
from support.harness import need


@pytest.fixture
def small_disk(project):
    project.out.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", project.out])
    need(mount.returncode == 0, "the right to mount a tmpfs")
    yield project.out
    subprocess.run(["umount", "--lazy", project.out], check=True)


def test_a_read_only_output_folder_exits_3_and_keeps_the_old_report(project, small_disk):
    write(project, "test_a.py", "def test_fine(): pass")
    before = project.pytest().cases
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    result = project.pytest()
    assert (result.code, result.cases) == (3, before)
    assert "Read-only file system" in result.output


def test_a_disk_that_fills_up_exits_3_and_leaves_no_half_report(project, small_disk):
    fill = "subprocess.run('cat /dev/zero > out/filler', shell=True, stderr=subprocess.DEVNULL)"
    write(
        project,
        "test_a.py",
        f"def test_0(): {fill}",
        *(f"def test_{n}(): pass" for n in range(1, 99)),
    )
    result = project.pytest("--workers", "1")
    assert result.code == 3, result
    assert "No space left on device" in result.output
    assert "Traceback" not in result.output
    assert all(ElementTree.parse(path) for path in small_disk.glob("*.xml"))


def test_rigrun_deletes_only_what_it_wrote(project):
    write(project, "test_a.py", "def test_fine(): pass")
    mine = [project.write(f"out/{name}", "mine") for name in ("notes.txt", "logs/worker-0.log")]
    project.pytest("--isolate", "test")
    first = {path.name for path in (project.out / "logs").iterdir()}
    assert project.pytest("--isolate", "test").code == 0
    assert {path.name for path in (project.out / "logs").iterdir()} == first
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_reports_go_under_xml_log_dir_or_test_reports(project):
    project.write("test_a.py", "def test_one(): pass")
    project.run("rigrun", "pytest")
    project.run("rigrun", "pytest", env={"XML_LOG_DIR": "xml"})
    for root in ("test-reports", "xml"):
        assert len(list(project.path.glob(f"{root}/pytest-3.*-cpu/junit.xml"))) == 1
