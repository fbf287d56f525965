"""Many failures and skips are shown by their cause, on the page and on the terminal."""

import re

import pytest

from rigrun.gate.summary import combine
from rigrun.model import budget
from rigrun.model.case import Case
from rigrun.report import groups
from support.pages import cell, opened

REASON = "needs NVLink. " + "This machine's GPUs are joined by PCIe alone. " * 8 + "\nSee the wiki."


def failure(name, message, **facts):
    return Case(name, "", name, "failed", message=message, **facts)


def sizes(*cases):
    return [len(group) for group in groups.of(cell(cases), "new")]


def test_a_broken_fixture_is_one_line_and_the_odd_failure_is_the_next(project, browser):
    project.write(
        "test_a.py",
        f"""
        import pytest, warnings
        @pytest.fixture
        def weights(tmp_path): raise OSError(f"no checkpoint in {{tmp_path}}")
        @pytest.mark.parametrize("n", range(250))
        def test_forward(weights, n): pass
        def test_odd():
            warnings.warn("this kernel is slow\\n\\nin half precision")
            assert [1, 2] == [1, 3]
        @pytest.mark.parametrize("n", range(250))
        def test_backward(weights, n): pass
        @pytest.mark.skip({REASON!r})
        @pytest.mark.parametrize("n", range(40))
        def test_links(n): pass
        def test_rare(): pytest.skip("no tokenizer")
        """,
    )
    result = project.pytest("--workers", "1", "--", "--tb=short")
    assert len(result.output.splitlines()) < 80
    assert result.output.count("| E   OSError: no checkpoint") == 1
    assert "| E   assert [1, 2] == [1, 3]" in result.output
    listed = re.findall(r"^(?:new|skipped): test_a.py::(.*?): (.*)", result.output, re.MULTILINE)
    assert [name for name, _ in listed] == [
        *("test_links[0] and 39 more", "test_rare"),
        *("test_forward[0] and 499 more", "test_odd"),
    ]
    assert listed[0][1] == " ".join(REASON.split())

    gated = project.rigrun("report.gate", "out/junit.xml", out="gated")
    for folder in (gated.out, result.out):
        page = browser.open(folder / "report.html")
        assert page.texts("#new h2") == ["New failures501, with 2 causes"]
        assert page.visible("#new .badge") == ["500 tests", "failed"]
        page.click("#new summary")
        fixture, odd = page.visible("#new .traceback")
        assert ("no checkpoint" in fixture, "[1, 2] == [1, 3]" in odd) == (True, True)
        assert page.visible("#skipped .badge") == ["40 tests", "1 test"]
        assert page.visible("#skipped .reason") == [REASON, "no tokenizer"]
        assert page.visible("#warnings .reason") == ["UserWarning: this kernel is slow"]
        page.click("#warnings summary")
        warning, source = page.visible("#warnings pre")
        assert ("in half precision" in warning, source) == (True, "test_a.py::test_odd")


def test_copies_cannot_take_the_room_of_the_failure_that_differs(browser, tmp_path):
    copies = [failure(f"t{n}", f"OSError: {n}", detail=f"{n:90000}") for n in range(500)]
    report = cell([*copies, failure("odd", "KeyError: 'a'", detail="the odd one\n" * 9000)])
    page = opened(browser, report, tmp_path)
    page.click("#new summary")
    first, odd = page.visible("#new .traceback")
    assert (first, odd) == (copies[0].detail, "the odd one\n" * 9000)

    room = budget.TextBudget(1 << 20)
    kept = [room.fit(case).detail != budget.CUT for case in report.runs[0].cases]
    assert (kept[0], kept[499], kept[500]) == (True, False, True)


def test_one_cause_in_several_cells_is_one_group(browser, tmp_path):
    cells = [cell([failure("t", "OSError: no disk")], cell=name).parts[0] for name in "abc"]
    page = opened(browser, combine("nightly", cells), tmp_path)
    assert page.visible("#new .group > summary :is(.badge, .cell)") == ["3 tests", "3 cells"]


def crash(name, function):
    stack = f'Current thread 0x1 (most recent call first):\n  File "a.py", line 1 in {function}\n'
    output = f"Fatal Python error: Segmentation fault\n\n{stack}"
    return failure(name, "crashed: killed by SIGSEGV", fault="crash", output=output)


def assertion(name, source):
    return failure(name, "assert 1 == 2", detail=f">       {source}\nE       assert 1 == 2")


def set_up(model, line):
    """All end in the same line of a library."""
    message = f"in setup: OSError: cannot load {model}"
    detail = f"conftest.py:{line}: \n>   raise OSError(why)\nE   {message}\n\nlib.py:9: OSError"
    return Case(f"t{len(model)}", "", "", "errored", message=message, detail=detail)


def raised(number, line):
    detail = f"a.py:{line}: in connect\n    raise OSError(port)\nE   OSError"
    return failure(f"t{number}", f"OSError: port {number} is shut", detail=detail)


def each_at_its_line(message):
    return [failure(f"t{n}", message, file="a.py", line=n + 1) for n in range(3)]


def named(message):
    return [failure(f"a.py::test[{op}-fp16]", message.format(op)) for op in ("mul", "sub", "pow")]


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([crash(f"t{n}", function) for n, function in enumerate("aaab")], [3, 1]),
        ([assertion(f"t{n}", f"assert {name} == 2") for n, name in enumerate("abbb")], [3, 1]),
        (
            [failure(f"t{n}", "assert 1 == 2", file="a.py", line=n // 4 + 1) for n in range(7)],
            [4, 3],
        ),
        ([failure(f"t{n}", "OSError: no", file="a.py", line=n + 1) for n in range(2)], [1, 1]),
        (each_at_its_line("OSError: no"), [3]),
        (each_at_its_line("AssertionError: False is not true"), [1, 1, 1]),
        (each_at_its_line("Failed: DID NOT RAISE <class 'OSError'>"), [1, 1, 1]),
        (each_at_its_line("AssertionError: Torch not compiled with CUDA enabled"), [3]),
        (named("RuntimeError: no kernel for {}"), [3]),
        (named("OSError: no data for a.py::test[{}-fp16]"), [3]),
        (named("KeyError: '{}'"), [1, 1, 1]),
        ([raised(n, line) for n, line in enumerate("11112223")], [4, 3, 1]),
        ([set_up("vit", 1), set_up("bert", 1), set_up("llama", 1), set_up("gpt", 2)], [3, 1]),
    ],
)
def test_words_that_fit_any_cause_are_told_apart_by_their_place(cases, expected):
    assert sizes(*cases) == expected


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (
            "in setup: file /a.py, line 1\n  def test(db):\nE       fixture 'db' not found\n> ...",
            "in setup: fixture 'db' not found",
        ),
        ("AssertionError: \nArrays are not equal\n\nx: 1", "AssertionError: Arrays are not equal"),
        ("a.cc:7\nValue of: ready()\n  Actual: false", "a.cc:7 Value of: ready()"),
        ("rank 1: OSError: no\nmore", "rank 1: OSError: no"),
    ],
)
def test_a_failures_line_says_what_failed_and_not_only_where(message, said):
    assert cell([failure("t", message)]).summary.new[0].message == said


def test_after_x_the_tests_that_never_started_are_no_errors(project, browser):
    source = "import pytest\n@pytest.mark.parametrize('n', range(52))\ndef test_a(n): assert n != 1"
    project.write("test_a.py", source)
    result = project.pytest("--workers", "1", "--", "-x")
    assert ": 1 passed, 1 failed, 50 not run in " in result.output.splitlines()[-1]
    page = browser.open(result.out / "report.html")
    assert page.texts("#verdict p")[0].startswith("1 passed, 1 failed, 50 not run in ")
    assert page.texts("#status > option")[1:] == ["passed (1)", "failed (1)", "not run (50)"]
    assert page.visible("#missing .badge") == ["50 tests"]
    assert "errored" not in page.js("document.querySelector('main').innerText")


def test_a_segfaults_stack_is_not_buried_under_pytests_own_frames(project):
    project.write("test_a.py", "import ctypes\ndef test_a(): ctypes.string_at(0)")
    result = project.pytest()
    frames = re.findall(r'\|   File ".* in (.*)', result.output)
    assert frames == ["string_at", "test_a"]
    assert "pytest_pyfunc_call" in (result.out / "logs" / "worker-0.log").read_text()


def test_exceptions_that_only_pass_one_fault_on_are_one_cause(project, browser):
    project.write("library.py", "def view(n):\n    raise ValueError(f'bad shape for size {n}')")
    project.write(
        "test_a.py",
        """
        import traceback, library
        def checked(what):
            try: library.view(3)
            except ValueError as error: raise AssertionError(f"{what} failed: {error}") from error
        def test_plain(): library.view(1)
        def test_smoke(): checked("Smoke test")
        def test_gradients(): checked("Gradcheck")
        def quoting(function):
            try: function()
            except Exception: text = traceback.format_exc()
            raise RuntimeError(f"Caught an error in a worker process.\\\\nOriginal {text}")
        def test_loader(): quoting(lambda: library.view(2))
        def test_other_loader(): quoting(lambda: {}["key"])
        """,
    )
    project.write("known.toml", "known = [{ test = '*other*', reason = 'x', device = 'xpu' }]")
    result = project.pytest("--known", "known.toml")
    page = browser.open(result.out / "report.html")
    assert page.visible("#new .badge") == ["4 tests", "failed"]
    group, other = page.visible("#new .why")
    assert group == "At library.py:2 · test_a.py::test_plain and 3 more"
    assert other.startswith("(it is a known failure only for device xpu) RuntimeError: Caught")
