"""Finding one's way in report.html: by its address, by the keyboard, and on a narrow screen."""

import pytest

from rigrun.gate.summary import combine
from rigrun.model.case import Case
from support.pages import MARKUP, cell, opened

FILTERS = "#tests :is(input, select)"
OPEN = "details.test[open] > summary .name"
LONG = "tests/transformers/test_fused_linear_cross_entropy.py::test_correctness[bf16-4096-mean]"


@pytest.fixture
def report(tmp_path):
    (tmp_path / "worker-0.txt").write_text("what the worker printed")

    def cases():
        for n in range(300):
            outcome, message = ("failed", f"OSError: no disk {n}") if n % 2 else ("passed", "")
            facts = {"seconds": n / 100, "message": message, "detail": f"traceback {n}"}
            facts |= {"logs": (str(tmp_path / "worker-0.txt"),), "worker": 0, "start": 1000 + n}
            yield Case(f"{LONG}[{n}]", "", "", outcome, properties={"metric:loss": "1"}, **facts)
        yield Case(f"t[{MARKUP} &#%+]", "", "", "failed", message="KeyError", detail="the odd one")

    names = ("kernels-3.11-cuda-abi1", "kernels-3.12-cuda-abi1")
    cells = [cell(list(cases()), 400, cell=n, python=n[8:12], folder=tmp_path) for n in names]
    return combine("nightly", [each.parts[0] for each in cells])


def test_the_address_leads_a_colleague_to_the_same_failure(browser, report, tmp_path):
    page, path = opened(browser, report, tmp_path), tmp_path / "report.html"
    page.click("#new .group:last-child > summary")
    page.click("#new .test:last-child > summary")
    page.enter("#search", "disk")
    address = page.js("location.hash")
    assert browser.open(path, address).visible("#new .traceback") == ["the odd one"]
    assert page.texts("#matches") == ["300 of 602"]
    assert page.visible("#new .test[open] .cell") == ["kernels-3.12-cuda-abi1"]
    page.click("#new .test[open] > summary")
    assert "test=" not in page.js("location.hash")

    far_down = browser.open(path, f"#test={LONG}[287]&in=kernels-3.12-cuda-abi1")
    assert (
        far_down.js("document.activeElement.querySelector('.name').textContent") == f"{LONG}[287]"
    )
    assert 0 <= far_down.js("document.activeElement.getBoundingClientRect().top") < 900
    assert "traceback 287" in far_down.visible("#new .traceback")

    absent = browser.open(path, "#test=another_runs_test&status=nonsense")
    assert absent.texts("#matches") == ["0 of 602"]
    assert browser.open(path, "#section=data").texts("#matches") == ["602 of 602"]


def test_back_from_a_log_returns_to_the_same_search_and_test(browser, report, tmp_path):
    page = opened(browser, report, tmp_path)
    wanted = {"search": "disk 2", "status": "failed", "cell": "kernels-3.12-cuda-abi1"}
    for name, value in (wanted | {"order": "slow"}).items():
        page.enter(f"#{name}", value)
    page.click("#tests .test:is(:nth-child(2), :nth-child(3)) > summary")
    before = page.each(FILTERS, "node.value"), page.texts("#matches, #tests .name")

    assert page.follow("#tests .log") == "what the worker printed"
    assert (page.each(FILTERS, "node.value"), page.texts("#matches, #tests .name")) == before
    assert f"{LONG}[297]" in page.visible(f"#tests {OPEN}")

    page = browser.open(tmp_path / "report.html", page.js("location.hash"))
    assert (page.each(FILTERS, "node.value"), page.texts("#matches, #tests .name")) == before
    assert page.visible(f"#tests {OPEN}") == [f"{LONG}[297]"]
    page.enter("#search", "disk 29")
    assert page.visible(f"#tests {OPEN}") == [f"{LONG}[297]"]
    page.enter("#search", "disk 28")
    assert "test=" not in page.js("location.hash")
    page.enter("#search", "disk 2")
    page.click("nav a[href$=timeline]")
    assert page.each(FILTERS, "node.value") == before[0]


def test_the_timeline_opens_that_test_whatever_the_filters_are(browser, report, tmp_path):
    page = opened(browser, report, tmp_path)
    page.enter("#search", "nothing")
    page.each(".track[aria-label$='worker 0']", "node.focus()")
    page.press("End", "ArrowLeft", "Enter")
    assert page.visible(OPEN)[0] == f"{LONG}[298]"
    assert page.each("#search", "node.value") == [""]


def test_the_keyboard_reaches_a_traceback_and_its_log(browser, report, tmp_path):
    page = opened(browser, report, tmp_path)
    page.press("Tab", "Enter", "Tab", "Enter")
    assert page.visible("#new .traceback") == ["traceback 1"]
    page.press("Tab", "Tab")
    assert page.js("document.activeElement.textContent") == "worker-0.txt"
    page.each("#new .group .more:not([hidden])", "node.focus()")
    page.press("Enter")
    assert page.js("document.activeElement.querySelector('.name').textContent") == f"{LONG}[11]"


def test_at_390_pixels_names_are_readable_and_nothing_sticks_out(browser, report, tmp_path):
    page = opened(browser, report, tmp_path, width=390)
    page.click("#new summary, #tests .test:first-child summary")
    assert page.js("document.documentElement.scrollWidth") <= 390
    assert page.each(".scroll, .panel", "node.scrollWidth > node.clientWidth").count(True) == 0
    widths = page.each(".what, td.name", "node.getBoundingClientRect().width")
    assert len(widths) > 50
    assert min(widths) > 300
