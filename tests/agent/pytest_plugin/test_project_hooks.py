"""Which hooks keep a suite's tests in the session's process."""

import sys
import textwrap

import pytest

from rigrun.agent.pytest_plugin.project_hooks import read_hooks

FIXTURE = "@pytest.fixture(autouse=True)\ndef each(request):"
FINISH = "def pytest_sessionfinish(session):"

SHARED = {
    "a global list": ("LEAKS = []", "LEAKS.append(1)", "assert not LEAKS"),
    "a rebound number": ("COUNT = 0", "global COUNT; COUNT += 1", "print(COUNT)"),
    "a dict of counts": ("STATS = {'leaks': 0}", "return STATS", "print(STATS['leaks'])"),
    "a class attribute": ("class Tally: total = 0", "Tally.total += 1", "print(Tally.total)"),
    "an object": (
        "class C:\n    def add(self): self.n = 1\n    def show(self): print(self.n)\nT = C()",
        "T.add()",
        "T.show()",
    ),
    "a helper": ("SEEN = set()\ndef seen(): return SEEN", "seen().add(1)", "print(seen())"),
    "another module": ("import helpers", "helpers.note()", "print(helpers.NOTES)"),
    "a late import": (
        "",
        "import helpers; helpers.note()",
        "from helpers import NOTES; print(NOTES)",
    ),
    "a first import": ("", "import later; later.N.append(1)", "import later; print(later.N)"),
    "a test": ("FROM_TESTS = []", "pass", "print(FROM_TESTS)"),
    "a queue": ("import queue\nQ = queue.Queue()", "Q.put(1)", "print(Q.qsize())"),
    "an alias": ("", "pytestconfig = request.config; pytestconfig.bad = 1", "session.config.bad"),
    "setattr": ("", "setattr(request.config, 'bad', 1)", "print(session.config.bad)"),
    "the items": ("", "pass", "print([item.user_properties for item in session.items])"),
    "threads": ("import threading", "pass", "print(threading.enumerate())"),
    "a filled list": ("TOP = [1]", "TOP.append(2)", "print(TOP)"),
    "the stash": (
        "KEY = pytest.StashKey()",
        "request.config.stash[KEY] = 1",
        "print(session.config.stash.get(KEY, 0))",
    ),
    "an attribute of config": (
        "def pytest_configure(config): config.leaks = []",
        "request.config.leaks.append(1)",
        "print(session.config.leaks)",
    ),
    "a new attribute": ("", "request.session.bad = True", "print(getattr(session, 'bad', 0))"),
    "an attribute of items": (
        "",
        "request.node.peak = 1",
        "print([item.peak for item in session.items])",
    ),
}
APART = {
    "the status": ("", "pass", "session.exitstatus = 0 if session.exitstatus == 5 else 1"),
    "a table": ("KINDS = ['cuda', 'xpu']", "print(KINDS[0])", "print(KINDS)"),
    "a count of items": ("", "pass", "print(len(session.items))"),
    "a namesake": (
        "def pytest_sessionstart(session): session.config.start = 1",
        "request.instance.start = 2",
        "print(session.config.start)",
    ),
    "a class as a plugin": (
        "class P: pass\ndef pytest_configure(config): config.pluginmanager.register(P)",
        "pass",
        "pass",
    ),
    "a lazy proxy": (
        "class Lazy:\n    __class__ = property(lambda _: 1 / 0)\nL = [Lazy()]",
        "pass",
        "print(L)",
    ),
    "a constant": ("LIMIT = 3", "print(LIMIT)", "print(LIMIT)"),
    "the reports": (
        "SLOW = []\ndef pytest_runtest_logreport(report): SLOW.append(report)",
        "pass",
        "print(SLOW)",
    ),
    "an option": ("", "request.instance.config = 1", "print(session.config.getoption('verbose'))"),
    "what only fixtures use": ("CACHE = {}", "CACHE[1] = 1", "print('done')"),
}


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    """Collect a suite with this conftest, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "helpers.py").write_text("NOTES = []\ndef note(): NOTES.append(1)")
    (tmp_path / "test_surveyed.py").write_text(
        "import helpers\ndef test_one():\n    import conftest\n    conftest.FROM_TESTS.append(1)"
    )
    (tmp_path / "later.py").write_text("N = []")
    found = []

    class Surveyor:
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection_finish(self, session):
            found.append(read_hooks(session.config, session.items))
            session.config.pluginmanager.unregister(name=str(tmp_path / "conftest.py"))

    def collect(conftest):
        (tmp_path / "conftest.py").write_text("import pytest\n" + textwrap.dedent(conftest))
        args = ["--collect-only", "--import-mode=importlib", "-p", "no:cacheprovider"]
        assert pytest.main(args, [Surveyor()]) == 0
        return found[0]

    for name in ("conftest", "helpers", "test_surveyed"):
        monkeypatch.setitem(sys.modules, name, None)  # so that it is put back as it was
        del sys.modules[name]
    return collect


@pytest.mark.parametrize("name", [*SHARED, *APART])
def test_what_a_closing_hook_shares_with_tests(surveyed, name):
    top, in_fixture, at_finish = (SHARED | APART)[name]
    found = surveyed(f"{top}\n{FIXTURE}\n    {in_fixture}\n{FINISH}\n    {at_finish}")
    assert found.needs_tests.partition(" ")[0] == ("pytest_sessionfinish" if name in SHARED else "")


def test_a_hook_that_changes_outcomes_must_run_beside_the_tests(surveyed):
    found = surveyed("def pytest_runtest_logreport(report): report.outcome = 'failed'")
    assert "changes outcomes" in found.needs_tests


def test_a_plugin_object_shares_its_attributes(surveyed):
    found = surveyed(
        """
        class Memory:
            def __init__(self): self.peaks = {}
            def pytest_runtest_teardown(self, item): self.peaks[item.name] = 1
            def pytest_terminal_summary(self): print(self.peaks)
        def pytest_configure(config): config.pluginmanager.register(Memory())
        """
    )
    assert "reads `peaks`" in found.needs_tests


@pytest.mark.parametrize(
    ("conftest", "opens", "once"),
    [
        ("def pytest_configure(config): config.addinivalue_line('markers', 'slow')", False, False),
        ("def pytest_configure(): open('log', 'w').close()", True, True),
        ("def pytest_configure(): pass\ndef pytest_unconfigure(): pass", True, True),
        ("def pytest_sessionstart(): pass", True, True),
        ("def pytest_sessionstart(session): hasattr(session.config, 'workerinput')", True, False),
    ],
)
def test_what_must_start_only_once(surveyed, conftest, opens, once):
    found = surveyed(conftest)
    assert (bool(found.sets_up), bool(found.sets_up_once)) == (opens, once)
