"""The timeline: its accounting, and what Chromium shows of real runs."""

import re
import signal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigrun.base.rates import Rate
from rigrun.config.containers import ContainerSpec
from rigrun.config.explain import Explain
from rigrun.config.flags import RunFlags, options
from rigrun.config.slurm import Slurm
from rigrun.config.upload import Upload
from rigrun.gate import shards
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import combine
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.model.span import Span
from rigrun.report import timeline
from rigrun.report.timeline import waste
from support.pages import MARKUP, opened

START = 1000


def ran(name, start, seconds, worker=0, outcome="passed", **facts):
    return Case(name, "", name, outcome, seconds, worker=worker, start=START + start, **facts)


def span(kind, start, seconds, name="", **facts):
    return Span(kind, name, START + start, seconds, **facts)


def run(seconds, cases=(), spans=(), attempts=(), *, at=0, parts=(), **facts):
    facts = {"cell": "k", "run": facts.get("cell", "k"), "started": START + at} | facts
    own = {"attempts": attempts, "spans": spans, "seconds": seconds, "parts": parts}
    return Run(Header(**facts), cases=cases, **own)


def report(*runs):
    return combine("all", [judge(each, Policy()) for each in runs])


def account(*runs):
    return timeline.of(report(*runs), lambda _, log: log)


def parts(found):
    return {part.kind: part.seconds for part in found.parts}


def test_each_moment_of_a_pipeline_goes_to_what_went_on_in_it():
    steps = [span("set-up", 1, 12, "set-up: fetch"), span("upload", 27, 1), span("teardown", 28, 2)]
    flow = run(30, spans=steps, cell="ci", root=True, parts=["k"])
    cell = run(
        13,
        [ran("a", 18, 4), ran("b", 23, 2, earlier=("no",))],
        [span("devices", 13, 3), span("start-up", 16, 2), span("worker", 22.5, 0.5, worker=0)],
        [ran("b", 18, 2, worker=1, outcome="failed")],
        at=13,
    )
    found = account(cell, flow)
    assert parts(found) == {
        "set-up": 12,
        "devices": 3,
        "start-up": 2,
        "worker": 0.5,
        "tests": 5,
        "retry": 1,
        "between": 0.5,
        "upload": 1,
        "teardown": 3,
        "other": 2,
    }
    assert (found.seconds, report(cell, flow).summary.seconds, found.remarks) == (30, 30, [])
    assert found.waste.what == "Set-up took 12s, 40% of the run: fetch (12s)."


def test_a_journal_without_spans_has_start_up_tests_and_teardown():
    found = account(run(10, [ran("a", 1, 8)]))
    assert (parts(found), found.waste) == ({"start-up": 1, "tests": 8, "teardown": 1}, None)


def test_a_killed_run_ends_at_its_last_record():
    found = account(run(0, [ran("a", 1, 2)]), run(0, cell="ci", root=True))
    assert (found.seconds, parts(found)) == (3, {"start-up": 1, "tests": 2})
    assert "killed" in found.remarks[0]


def test_the_time_before_a_resumption_and_between_separate_runs_is_left_out():
    found = account(run(904, [ran("a", 1, 2), ran("b", 902, 2)], [span("resume", 901, 0)]))
    assert (found.seconds, parts(found)) == (6, {"start-up": 2, "tests": 4})
    assert re.fullmatch(r".*stopped for 14m58s.*the verdict's 15m04s\.", *found.remarks)

    found = account(run(2, [ran("a", 0, 2)]), run(3, [ran("a", 500, 3)], at=500, cell="later"))
    assert (found.seconds, parts(found), found.remarks) == (5, {"tests": 5}, [])
    found = account(run(2, [ran("a", 0, 2)]), run(3, [ran("a", 1, 3)], at=1, cell="beside"))
    assert (found.seconds, found.side_by_side) == (4, True)
    assert "verdict's 5s adds up the cells" in found.remarks[0]


def uneven_shards():
    """As a gate reads them from JUnit files, which do not say when each test ran."""
    case = Case("a", "", "a", "passed")
    own = [run(n, [case], [span("tests", 1, n - 1)], shard=(i, 2)) for i, n in ((1, 5), (2, 25))]
    return shards.join(own, None)[0]


QUICK = [ran(f"q{n}", n / 2, 0.5, n % 2, devices=("cuda:0",)) for n in range(20)]
FAILED = ran("a", 0, 5, outcome="failed")


@pytest.mark.parametrize(
    ("cell", "what", "remedy"),
    [
        (run(10, QUICK), None, None),
        (run(20, [ran("a", 15, 5)], [span("devices", 0, 15)]), "Waiting for", "devices.list"),
        (run(9, [ran("a", 5, 4)], [span("worker", 0, 5, worker=0)]), "Starting workers", "a fork"),
        (run(20, [*QUICK, ran("long", 10, 10)]), "long ran alone for the last 10s", "--history"),
        (run(10, QUICK, devices=("cuda:0", "cuda:1")), "cuda:1 ran nothing", "--workers"),
        (run(9, [ran("a", 0, 9, fault="timeout")]), "Tests that timed out", "--timeout"),
        (run(9, [ran("a", 0, 9, fault="cancelled")]), None, None),
        (run(9, [ran("a", 5, 4, earlier=("no",))], [], [FAILED]), "Attempts that", "--retries"),
        (run(9, [ran("a", 5, 4)], [], [FAILED]), "Attempts before a second run", "--history"),
        (run(9, [ran("a", 5, 4, rate=Rate(1, 2))], [], [FAILED]), None, None),
        (uneven_shards(), "k shard 2 took 25s, and the shards 15s", "--durations-file"),
    ],
)
def test_the_largest_waste_is_named_with_its_remedy(cell, what, remedy):
    found = account(cell).waste
    assert (found.what.startswith(what) and remedy in found.remedy) if what else not found


def test_remedies_name_only_flags_and_keys_that_exist():
    source = Path(waste.__file__).read_text()
    flags = set(re.findall(r"`(--[\w-]+)", source))
    assert {"--timeout"} < flags <= {option.flag for option in options(RunFlags)}
    tables = {"slurm": Slurm, "container": ContainerSpec, "upload": Upload, "explain": Explain}
    keys = re.findall(r"`(\w+)\.(\w+)", source)
    assert {table for table, _ in keys} == {*tables}
    assert all(key in tables[table].__struct_fields__ for table, key in keys)


TIMES = st.integers(0, 4000).map(lambda n: n / 100)
KINDS = st.sampled_from(["set-up", "devices", "start-up", "tests", "teardown", "resume"])
SPANS = st.lists(st.builds(span, KINDS, TIMES, TIMES), min_size=1, max_size=4)
CASES = st.lists(
    st.builds(ran, st.sampled_from("abc"), TIMES, TIMES, st.integers(0, 2)), max_size=6
)
RUNS = st.builds(run, TIMES, CASES, SPANS, CASES, at=TIMES, root=st.booleans())


@settings(max_examples=40, deadline=None)
@given(st.lists(RUNS, min_size=1, max_size=3))
def test_the_parts_add_up_to_the_total_and_no_bar_lies_outside_it(runs):
    if found := account(*runs):
        assert sum(parts(found).values()) == pytest.approx(found.seconds, abs=0.01)
        bars = [bar for lane in found.lanes for bar in lane.bars]
        assert all(0 <= bar.start <= bar.end <= found.seconds for bar in bars)
        if len(runs) == 1 and runs[0].seconds and not found.cuts:
            assert found.seconds == pytest.approx(runs[0].seconds)


def seconds_in(words):
    number, unit = re.fullmatch(r"([\d.]+)(m?s)", words).groups()
    return float(number) / (1000 if unit == "ms" else 1)


def shown_parts(page):
    """By title. They add up to the total, which is the time in the verdict."""
    cells = "[node.cells[0].innerText, node.cells[1].textContent]"
    *rows, (_, total) = page.each(".parts tr", cells)
    assert f" in {total}" in page.texts("#verdict")[0]
    assert sum(seconds_in(time) for _, time in rows) == pytest.approx(seconds_in(total), abs=0.3)
    titles = page.each(".parts tbody th", "node.childNodes[1].data")
    return {title: seconds_in(time) for title, (_, time) in zip(titles, rows, strict=True)}


def press(page, *keys):
    """Returns what the timeline then says of the chosen bar."""
    page.press(*keys)
    return page.texts("#timeline .caption")[0]


def focus(page, lane):
    page.call("Emulation.setFocusEmulationEnabled", enabled=True)
    assert page.each(f".track[aria-label='{lane}']", "node.focus()")


def test_a_pipeline_shows_its_set_up_each_attempt_and_its_teardown(project, browser):
    project.write(
        "rigrun.toml",
        """
        suites.unit = { pytest = [], retries = 1, workers = 1 }
        [pipelines.night]
        suites = ["unit"]
        setup = [{ name = "fetch weights", run = "echo fetching; sleep 2.5" }]
        teardown = [{ name = "tidy", run = "sleep 0.2" }]
        """,
    )
    project.write(
        "test_a.py",
        """
        import os, time
        def test_flaky():
            time.sleep(0.3)
            if not os.path.exists("tried"): os.mkdir("tried"); raise OSError("first time")
        """,
    )
    result = project.rigrun("ci.night")
    assert result.code == 0, result
    page = browser.open(result.out / "report.html")
    shown = shown_parts(page)
    least = {"Set-up": 2.5, "Attempts that were retried": 0.3, "Tests": 0.3, "Teardown": 0.2}
    assert all(shown[title] >= seconds for title, seconds in least.items()), shown
    assert {"Start-up and collection", "Starting workers"} <= shown.keys()
    assert "fetch weights" in page.texts(".parts")[0]
    assert len(page.texts(".waste p")) == 2

    focus(page, "worker 0")
    steps = [press(page), *(press(page, "ArrowRight") for _ in range(3))]
    assert [step.split(" · ")[-3] for step in steps] == ["starting", "retried", "starting", "flaky"]
    focus(page, result.summary["name"])
    assert press(page, "Home").startswith("set-up: fetch weights")
    page.events.clear()
    page.call("Input.dispatchKeyEvent", type="rawKeyDown", key="Enter")
    while not page.seen("Page.frameRequestedNavigation"):
        page.call("Browser.getVersion")
    (log,) = (result.out / "logs").glob("set-up*")
    assert page.seen("Page.frameRequestedNavigation")[0]["url"] == log.as_uri()


def test_a_cancelled_test_is_work_up_to_the_cancel_and_survives_a_resumption(project, browser):
    project.write(
        "test_a.py",
        """
        import os, time
        def test_quick(): pass
        def test_long():
            if not os.path.exists("began"): time.sleep(0.5); os.mkdir("began"); time.sleep(600)
        """,
    )
    running = project.start("rigrun", "pytest", "--out", "out", "--workers", "1")
    project.wait_for("began")
    running.process.send_signal(signal.SIGTERM)
    page = browser.open(running.finish().out / "report.html")
    assert shown_parts(page)["Tests that were cancelled"] >= 0.45
    focus(page, "worker 0")
    assert press(page, "End").startswith("test_a.py::test_long · cancelled")
    assert int(page.texts(".lane .time")[-1].removesuffix("% idle")) < 50

    page = browser.open(project.pytest("--resume").out / "report.html")
    assert "before it was resumed" in page.texts("#timeline .footnote")[0]
    focus(page, "worker 0")
    assert press(page, "ArrowRight").startswith("test_a.py::test_quick · passed")


def two_workers():
    on = {"devices": ("cuda:0",)}
    cases = [ran("t[1]", 2, 3, **on), ran("t[10]", 5, 1, **on), ran("t", 4, 4, 1, "failed", **on)]
    return report(run(10, cases, [span("start-up", 0, 2, MARKUP)], devices=("cuda:0", "cuda:1")))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_lanes_show_when_each_device_and_worker_was_idle(browser, tmp_path, scheme):
    page = opened(browser, two_workers(), tmp_path, scheme=scheme)
    idle = ["k10s", "cuda:00% idle", "cuda:1100% idle", "worker 033% idle", "worker 133% idle"]
    assert page.texts(".lane") == idle
    assert page.texts("img") == []

    def colour(red, green, blue, alpha):
        tones = {"red": red, "green": green, "blue": blue}
        grey = max(tones.values()) - min(tones.values()) < 20
        return alpha and ("grey" if grey else max(tones, key=tones.get))

    pixel = "node.getContext('2d').getImageData(node.width * at, 0, 1, 1).data"
    lanes = page.each("canvas", f"[0.1, 0.3, 0.7].map((at) => [...{pixel}])")
    assert [[colour(*each) for each in lane] for lane in lanes] == [
        ["blue", "green", "green"],
        [0, "green", "red"],
        [0, "grey", "grey"],
        [0, "green", "grey"],
        [0, "grey", "red"],
    ]


def test_the_keyboard_and_a_click_open_exactly_the_chosen_test_on_a_narrow_page(browser, tmp_path):
    page = opened(browser, two_workers(), tmp_path, width=390)
    assert page.js("document.documentElement.scrollWidth") <= 390
    assert min(page.each(".track", "node.clientWidth")) > 300
    focus(page, "k")
    assert press(page).startswith(MARKUP)
    assert press(page, "Tab") == "t[1] · passed · 3s · from 2s"
    assert press(page, "Shift+ArrowRight") == "t · failed · 4s · from 4s"
    assert press(page, "Tab", "Tab", "End").startswith("t[10] ·")
    assert press(page, "ArrowDown").startswith("t ·")
    press(page, "Enter")
    assert page.texts("#new .test[open] > summary .name") == ["t"]
    assert page.js("document.activeElement.closest('section').id") == "new"

    for share, test in ((0.1, "t"), (0.49, "t[1]"), (0.51, "t[10]")):
        box = "(node.scrollIntoView(), node.getBoundingClientRect().toJSON())"
        (box,) = page.each("[aria-label='worker 0']", box)
        at = {"x": box["x"] + share * box["width"], "y": box["y"] + 5, "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            page.call("Input.dispatchMouseEvent", type=kind, button="left", **at)
        assert page.js("address.read().test") == test
    assert "t[10]" in page.texts("#tests .test[open] > summary .name")


def test_quick_tests_with_long_gaps_do_not_look_like_a_busy_lane(browser, tmp_path):
    cases = [ran(f"t{n}", n / 10, 0.001 if n < 2500 else 0.1) for n in range(5000)]
    page = opened(browser, report(run(500, cases)), tmp_path)
    red = "node.getContext('2d').getImageData(node.width * at, 0, 1, 1).data[0]"
    ((sparse, dense),) = page.each(
        "[aria-label='worker 0'] canvas", f"[0.2, 0.8].map((at) => {red})"
    )
    assert dense < 128 < sparse


def test_shards_have_lanes_of_their_own(browser, tmp_path):
    own = [run(5, [ran(f"t{n}", 1, 3)], shard=(n, 2)) for n in (1, 2)]
    page = opened(browser, report(*shards.join(own, None)), tmp_path)
    assert page.texts(".label") == [
        "k shard 1",
        "k shard 2",
        "shard 1 worker 0",
        "shard 2 worker 0",
    ]


def test_a_report_from_junit_has_no_workers_that_would_seem_idle(browser, tmp_path):
    failed = Case("a", "", "a", "failed", 1, worker=0)
    cell = run(9, [failed], [span("tests", 1, 8)], devices=("cuda:0",))
    assert opened(browser, report(cell), tmp_path).texts(".lane .label") == ["k"]


def test_a_round_that_failed_is_drawn_so_and_counts_as_a_test():
    found = account(run(9, [ran("a", 5, 4, outcome="failed", rate=Rate(2, 2))], [], [FAILED]))
    assert ([bar.kind for bar in found.lanes[-1].bars], parts(found)) == (["failed"], {"tests": 9})
