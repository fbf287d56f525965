"""What goes wrong outside a test shows its output, and links to logs that travel with the page."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

from support.harness import need

LINKS = "[...node.querySelectorAll('a.log')].map((a) => a.href)"


def file_at(address):
    return Path(unquote(urlparse(address).path))


def linked(page, selector):
    """The text of each file that the page links to there, by the file's name."""
    paths = map(file_at, page.each(f"{selector} a.log", "node.href"))
    return {path.name: path.read_text() for path in paths}


def with_their_logs(page, selector):
    """For each element: its text, that of its output, and that of the logs that it links to."""
    output = "[...node.querySelectorAll('pre:not(.command)')].map((pre) => pre.textContent)"
    found = page.each(selector, f"[node.textContent, {output}, {LINKS}]")
    return [
        (text, "".join(shown), "".join(file_at(link).read_text() for link in links))
        for text, shown, links in found
    ]


def test_steps_show_their_output_and_their_links_survive_an_upload(project, browser):
    project.write(
        "rigrun.toml",
        """
        suites.unit = { command = ["true"], requires = ["./absent-1-py3-none-any.whl"] }

        [pipelines.bad]
        suites = ["unit"]
        upload = "store #1"
        setup = [
            { name = "fetch data", run = "echo fetched" },
            { name = "build", run = "seq 500; echo \\"<b>$HUB_TOKEN</b>\\"; echo gave up; exit 4" },
        ]
        teardown = [{ name = "sweep", run = "echo no broom; false" }]

        [pipelines.unbuilt]
        managed = true
        suites = ["unit"]
        setup = [{ name = "fetch data", run = "echo fetched" }]
        """,
    )
    result = project.rigrun("ci.bad", env={"HUB_TOKEN": "hunter2hunter2"})
    assert result.code == 3
    assert f"log: {project.out}/logs/set-up-build.log" in result.output
    assert result.summary["problems"][0]["logs"] == ["logs/set-up-build.log"]
    shutil.rmtree(project.out)
    assert project.run("rigrun", "report.gate", "store #1", "--out", "gated").code == 3
    for folder in ("store #1", "gated"):
        page = browser.open(project.path / folder / "report.html")
        build, sweep, _ = with_their_logs(page, "#remarks .remark")
        assert str(project.path) not in build[0]
        assert build[1].endswith("500\n<b>***</b>\ngave up")
        assert "\n100\n" in build[2]
        assert "\n100\n" not in build[1]
        assert sweep[1:] == ("no broom", "no broom\n")
        files = linked(page, "#logs")
        assert '"pipeline": "bad"' in files["environment.json"]
        assert "ci.bad" in files["rigrun.log"]
        assert files["set-up-fetch_data.log"] == "fetched\n"
        steps = page.each("#logs .step", "Boolean(node.querySelector('.failed'))")
        assert steps == [False, True, True]

    # Here only the cell has a problem, and the pipeline's own run has passed.
    assert project.rigrun("ci.unbuilt").code == 3
    page = browser.open(project.out.rename(project.path / "moved") / "report.html")
    _, shown, log = with_their_logs(page, "#remarks .remark")[0]
    assert "absent-1" in shown
    assert shown in log
    files = linked(page, "#logs")
    assert {"environment.json", "rigrun.log", "set-up-fetch_data.log"} <= files.keys()


def test_whatever_keeps_a_suite_from_its_tests_shows_its_output_and_its_log(project, browser):
    need(shutil.which("ctest"), "ctest")
    project.write("raises/conftest.py", "raise OSError('no driver')")
    project.write("crashes/conftest.py", "import os; print('bad kernel'); os.abort()")
    project.write("imports/test_a.py", "print('probing'); import absent_module")
    project.write("build/CTestTestfile.cmake", "message(FATAL_ERROR stale-build)")
    project.write("binary", "#!/bin/sh\necho libabsent.so; exit 127", executable=True)
    project.write(
        "rigrun.toml",
        """
        [suites]
        raises.pytest = ["raises"]
        crashes.pytest = ["crashes"]
        imports.pytest = ["imports"]
        usage.pytest = ["imports", "--no-such-flag"]
        cmake.ctest.dir = "build"
        google.gtest.binaries = ["./binary"]
        script.command = ["./binary"]
        """,
    )
    result = project.rigrun("run", "raises,crashes,imports,usage,cmake,google,script")
    assert result.code == 1
    moved = project.out.rename(project.path / "moved")
    # The flow's junit.xml speaks for its cells too, and their logs are one folder further down.
    assert project.run("rigrun", "report.gate", "moved/junit.xml", "--out", "gated").code == 1
    for folder in (moved, project.path / "gated"):
        page = browser.open(folder / "report.html")
        page.click("#tests summary")
        found = with_their_logs(page, "#remarks .remark, #tests .story")
        for suite, words in {
            "raises": "no driver",
            "crashes": "bad kernel",
            "imports": "absent_module",
            "imports/": "probing",
            "usage": "--no-such-flag",
            "cmake": "stale-build",
            "google": "libabsent.so",
            "script": "libabsent.so",
        }.items():
            own = [(shown, log) for text, shown, log in found if suite in text]
            assert any(words in shown and words in log for shown, log in own), (suite, own)

    alone = shutil.copy(moved / "junit.xml", project.path / "alone.xml")
    project.run("rigrun", "report.gate", alone, "--out", "gated")
    page = browser.open(project.path / "gated" / "report.html")
    page.click("#tests summary")
    assert "stale-build" in page.texts("#remarks")[0]
    assert linked(page, "main") == {}


def test_a_workers_number_is_that_of_its_log(project, browser):
    project.write(
        "test_a.py",
        """
        import os, pytest

        @pytest.mark.parametrize("number", range(4))
        def test_crash(number):
            print("I am", os.environ["RIGRUN_WORKER"], flush=True)
            os.abort()
        """,
    )
    project.write("say", '#!/bin/sh\necho "I am $RIGRUN_WORKER"; exit 1', executable=True)
    tests = "".join(f"add_test(t{number} {project.path}/say)\n" for number in range(3))
    project.write("build/CTestTestfile.cmake", tests)
    project.write(
        "rigrun.toml",
        """
        [suites]
        crashes = { pytest = ["test_a.py"], workers = 2 }
        cmake = { ctest.dir = "build", workers = 2 }
        ranks = { command = ["./say"], ranks = 2 }
        """,
    )
    need(shutil.which("ctest"), "ctest")
    result = project.rigrun("run", "crashes,cmake,ranks")
    page = browser.open(project.out / "report.html")
    page.click("#tests summary")
    stories = page.each("#tests .story", f"[node.textContent, {LINKS}]")
    assert sorted(len(logs) for _, logs in stories) == [1] * 7 + [2]
    for text, logs in stories:
        number = re.search(r"worker (\d+)", text)[1]
        for log in map(file_at, logs):
            assert re.search(r"worker-(\d+)", log.name)[1] == number
            assert f"I am {number}" in log.read_text()
    named = set(map(Path, re.findall(r"  log: (.*)", result.output)))
    assert len(named) >= 4
    assert named <= {file_at(log) for _, logs in stories for log in logs}
