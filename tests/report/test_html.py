"""report.html, as headless Chromium shows it."""

import signal
from pathlib import Path
from urllib.parse import unquote, urlparse

from rigrun.gate.baselines import Baselines, setting
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import Report, Summary, combine
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.explanation import Explanation
from rigrun.model.run import Run
from rigrun.report import html
from support.harness import wait_for
from support.pages import MARKUP, cell, opened


def test_what_history_says_is_seen_without_opening_the_failure(browser, tmp_path):
    case = Case("t", "", "t", "failed", history=("failed 3 of the last 50 runs", MARKUP))
    page = opened(browser, cell([case]), tmp_path)
    assert page.texts("#new summary .why")[-1] == f"failed 3 of the last 50 runs · {MARKUP}"


def test_a_run_is_told_from_the_verdict_down(project, browser):
    project.write(
        "test_a.py",
        """
        import os
        def test_new(): print("last words"); assert 1 + 1 == 3
        def test_known(): assert False
        def test_fixed(record_property): record_property("metric:loss", 2.0)
        def test_flaky():
            if not os.path.exists("tried"): os.mkdir("tried"); raise OSError("first time")
        """,
    )
    project.write(
        "known.toml",
        """
        known = [
          { test = "*test_known", reason = "driver bug", link = "http://localhost/7" },
          { test = "*test_fixed", reason = "was wrong", link = "javascript:void(0)" },
        ]
        """,
    )
    project.pytest("--update-baseline", "--", "-k", "fixed")
    project.write("test_a.py", project.read("test_a.py").replace("2.0", "2.5"))
    result = project.pytest("--known", "known.toml", "--retries", "1")
    page = browser.open(result.out / "report.html")

    order = (
        "verdict remarks new flaky fixed known grid timeline metrics tests printed logs environment"
    )
    assert page.each("main > *", "node.id") == order.split()
    assert page.texts("h1") == [f"FAILED {result.summary['name']}"]
    assert "test session starts" in page.texts("#printed pre")[0]
    for kind in ("new", "known", "fixed", "flaky"):
        assert page.texts(f"#{kind} .name") == [f"test_a.py::test_{kind}"]
    assert "assert (1 + 1) == 3" in page.texts("#new .traceback")[0]
    assert page.texts("#new .output") == ["last words\n"]
    (log,) = page.each("#new .story > p .log", "node.href")
    assert "last words" in Path(unquote(urlparse(log).path)).read_text()
    row = ["regressed", "test_a.py::test_fixed", "loss", "2.5", "2", "+25%", "exact"]
    assert page.texts("#metrics td") == row
    assert result.summary["cells"][0]["header"]["interpreter"] in page.texts("#environment")[0]

    assert page.texts("#verdict p")[0].startswith("2 passed, 2 failed in ")
    options = ["passed (2)", "failed (2)", "new (1)", "known (1)", "flaky (1)", "fixed (1)"]
    assert page.texts("#status option")[1:] == options

    page.click(":is(#known, #fixed, #flaky) summary")
    assert page.each(":is(#known, #fixed, #flaky) .test", "node.open") == [True] * 3
    assert page.each(".story a:not(.log)", "node.href") == ["http://localhost/7"]
    requests = page.seen("Network.requestWillBeSent")
    assert [r["request"]["url"] for r in requests] == [(result.out / "report.html").as_uri()]


def test_each_failure_has_a_command_that_runs_it_and_nothing_else(project, browser):
    project.write("rigrun.toml", "suites.unit = { pytest = ['t'], cwd = 'my code', min_tests = 4 }")
    project.write("my code/t/test_broken.py", "import no_such_module")
    project.write(
        "my code/t/test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("word", ["it's $HOME; a=`b` *", "fine"])
        def test_one(word): assert word == "fine"
        def test_one_more(): pass
        """,
    )
    result = project.rigrun("run", "unit", "--", "-k", "not nothing")
    page = browser.open(result.out / "report.html")
    page.click("#new details:not([open]) summary")
    names, commands = page.texts("#new .name"), page.texts("#new .command")
    assert names == ["t/test_broken.py", "t/test_a.py::test_one[it's $HOME; a=`b` *]"]
    for name, command in zip(names, commands, strict=True):
        again = project.paste(command)
        assert (again.code, again.counts["total"], again.summary["problems"]) == (1, 1, [])
        assert [finding["test"] for finding in again.summary["new"]] == [name]


def test_shards_that_are_gated_together_still_say_how_to_run_a_failure(project, browser):
    project.write("test_a.py", "def test_a(): assert False\ndef test_ab(): pass")
    for index in (1, 2):
        project.pytest("--shard", f"{index}/2", out=f"shards/{index}")
    result = project.rigrun("report.gate", "shards")
    page = browser.open(result.out / "report.html")
    assert page.texts("#matches") == ["2 of 2"]
    (command,) = page.texts("#new .command")
    again = project.paste(command)
    assert again.outcomes == {"test_a": "failed"}


def test_names_and_output_stay_text_and_secrets_stay_out(project, browser):
    project.write(
        "test_a.py",
        f"""
        import os, pytest
        @pytest.mark.parametrize("name", [{MARKUP!r}])
        def test_a(name):
            print(name, os.environ["HUB_TOKEN"])
            pytest.fail(name + os.environ["HUB_TOKEN"])
        """,
    )
    result = project.pytest("--", "-k", "not hunter2hunter2", env={"HUB_TOKEN": "hunter2hunter2"})
    assert "hunter2" not in (result.out / "report.html").read_text()
    page = browser.open(result.out / "report.html")
    assert page.texts("#new .name") == [f"test_a.py::test_a[{MARKUP}]"]
    assert page.texts("#new .output") == [f"{MARKUP} ***\n"]
    assert page.texts("img") == []
    assert page.js("document.title").startswith("FAILED")


def test_without_scripts_the_verdict_and_the_failures_are_still_there(browser, tmp_path):
    report = cell([Case(MARKUP, "", "a", "failed", message="wrong")], cell=f"</title>{MARKUP}")
    page = opened(browser, report, tmp_path, scripts=False)
    (plain,) = page.texts("#plain")
    assert plain.startswith(f"FAILED </title>{MARKUP}: 1 failed in 10s\nnew: {MARKUP}: wrong")
    assert page.texts("img") == []


def test_another_tools_report_has_no_timeline_and_no_command(project, browser):
    cases = (
        '<testcase name="t"><failure message="no">trace</failure></testcase><testcase name="t"/>'
    )
    project.write("theirs.xml", f"<testsuite>{cases}</testsuite>")
    page = browser.open(project.rigrun("report.gate", "theirs.xml").out / "report.html")
    assert page.each("section", "node.id") == ["new", "tests"]
    assert page.texts("#new pre") == ["trace"]
    assert page.texts("#tests .badge") == ["failed", "passed"]


def test_runs_without_results_say_why(project, browser, tmp_path):
    result = project.pytest("--interpreter", "no-such-python")
    page = browser.open(result.out / "report.html")
    assert page.texts("h1 strong") == ["BROKEN"]
    assert "no-such-python was not found" in page.texts("#remarks")[0]

    project.write("conftest.py", "import time; open('began', 'w'); time.sleep(600)")
    running = project.start("rigrun", "pytest", "--out", "out")
    wait_for((project.path / "began").exists)
    running.process.send_signal(signal.SIGTERM)
    assert browser.open(running.finish().out / "report.html").texts("h1 strong") == ["CANCELLED"]

    skipped = Summary(name="nightly", verdict="skipped", notes=["only docs changed"])
    page = opened(browser, Report(skipped), tmp_path)
    assert page.texts("h1, .said span") == ["SKIPPED nightly", "only docs changed"]


def test_the_grid_sets_suites_against_device_python_and_abi(browser, tmp_path):
    good, bad = Case("a", "", "a", "passed"), Case("b", "", "b", "failed")
    cells = [
        cell([good], cell="k-cpu", device="cpu", python="3.10.4", abi=0),
        cell([good, bad], cell="k-cuda", device="cuda", python="3.11.7", abi=1),
        cell([good], cell="llm-cuda", suite="llm", device="cuda", python="3.11.7", abi=1),
    ]
    page = opened(browser, combine("nightly", [cell.parts[0] for cell in cells]), tmp_path)
    assert page.each("#grid tr", "[...node.cells].map((cell) => cell.textContent)") == [
        ["Suite", "cpu · Python 3.10 · ABI 0", "cuda · Python 3.11 · ABI 1"],
        ["kernels", "passed 1 passed in 10s", "failed 1 passed, 1 failed in 10s"],
        ["llm", "\N{EN DASH}", "passed 1 passed in 10s"],
    ]
    page.click(".tile.failed")
    assert page.texts("#matches") == ["2 of 4"]


def test_the_grid_has_a_column_for_each_combination(browser, tmp_path):
    case = Case("a", "", "a", "passed")
    cells = [cell([case], cell=f"k-{v}", device="cpu", axes={"dtype": v}) for v in ("fp16", MARKUP)]
    page = opened(browser, combine("nightly", [cell.parts[0] for cell in cells]), tmp_path)
    titles, _ = page.each("#grid tr", "[...node.cells].map((cell) => cell.textContent)")
    assert titles == ["Suite", f"cpu · dtype={MARKUP}", "cpu · dtype=fp16"]


def test_200_000_cases_can_be_searched_filtered_and_sorted(browser, tmp_path):
    cases = [
        Case(f"test_ops.py::test[{n}]", "", "", "passed", n / 1e6, worker=n % 8, start=start)
        for n in range(195_000)
        for start in [1000 + n / 50]
    ]
    cases += [
        Case(f"test_nn.py::test[{n}]", "", "", "failed", message=f"Off by {n}", detail=f"{n:9000}")
        for n in range(5000)
    ]
    page = opened(browser, cell(cases, 4000), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 32 << 20
    assert page.js("document.querySelectorAll('*').length") < 1000
    assert page.texts("#matches") == ["200,000 of 200,000"]

    page.enter("#order", "slow")
    assert page.texts("#tests .name")[0].startswith("test_ops.py::test[194")
    page.enter("#status", "failed")
    assert page.texts("#matches") == ["5,000 of 200,000"]
    page.click("#tests .more:not([hidden])")
    assert len(page.texts("#tests .name")) == 150
    page.enter("#search", "OFF 4999")
    assert page.texts("#tests .name") == ["test_nn.py::test[4999]"]
    page.click("#tests summary")
    assert "its logs and its journal have it" in page.texts("#tests .story")[0]


def test_a_cause_joins_the_page_for_each_failure_that_it_stands_for(browser, tmp_path):
    report = cell([Case(name, "", name, "failed", message=f"no {name}x") for name in "abc"])
    before = opened(browser, report, tmp_path).texts("#verdict, #environment, #new .name")
    found = Explanation("a", "polluted", MARKUP, "sh", (MARKUP,), cell="kernels", alike=("b",))
    for _ in range(2):
        html.explain(tmp_path, [found])

    page = browser.open(tmp_path / "report.html")
    assert page.texts("#verdict, #environment, #new summary .name") == before
    assert page.texts("#new .cause") == [f"Cause: polluted: {MARKUP}"] * 2
    page.click("#new .test:not(:last-child) summary")
    own, stand_in, same = page.texts("#new .explanation li")
    assert (own, same, "same way as a" in stand_in) == (MARKUP, MARKUP, True)
    assert page.texts("#new .explanation .command") == ["sh", "sh"]
    assert (tmp_path / "report.html").read_text().count("a: polluted, culprit &lt;/script") == 1


def test_a_metric_has_enough_digits_to_differ_and_nan_is_not_missing(browser, tmp_path):
    values = {"close": "2.3025853", "nan": "nan", "huge": "-inf", "same": "0.123456789"}
    stored = {"close": 2.3025851, "nan": 1, "huge": 1, "same": 0.123456789, "absent": 1234567}
    case = Case("t", "", "t", "passed", properties={f"metric:{k}": v for k, v in values.items()})
    run = Run(Header("kernels"), cases=[case])
    policy = Policy(baselines=Baselines(values={setting(run.header): {"t": stored}}))
    page = opened(browser, Report.of(judge(run, policy)), tmp_path)
    assert page.each(
        "#metrics tbody tr", "[...node.cells].slice(2, 6).map((c) => c.textContent)"
    ) == [
        ["close", "2.3025853", "2.3025851", "+0.00000869%"],
        ["nan", "NaN", "1", ""],
        ["huge", "-Infinity", "1", ""],
        ["absent", "\N{EN DASH}", "1234567", ""],
        ["same", "0.123457", "0.123457", "0%"],
    ]
