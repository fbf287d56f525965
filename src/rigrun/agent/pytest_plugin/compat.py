"""Every private name of pytest, torch, a plugin or Python that the plugins use.

When a release drops one, the error names it, and this is the one file to mend.
"""

import atexit
import copy
import gc
import importlib
import inspect
import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest

from .capture import Capture, Log


def _need(owner: object, *path: str) -> Any:
    for name in path:
        if not hasattr(owner, name):
            raise pytest.UsageError(
                f"rigrun needs {'.'.join(path)} of {owner!r}, which is missing beside pytest"
                f" {pytest.__version__}; upgrade rigrun, or use an earlier version of that package"
            )
        owner = getattr(owner, name)
    return owner


# pytest.

_junitxml = importlib.import_module("_pytest.junitxml")
TRACEBACKS: type = _need(importlib.import_module("_pytest._code.code"), "ExceptionRepr")
"""What a failed report's `longrepr` usually is."""


def rename(item: Any, nodeid: str) -> None:
    """Give a parametrized test the id that another process has for it."""
    item.name = item.name.partition("[")[0] + nodeid[nodeid.index("[") :]
    if hasattr(item, "_id"):  # pytest 9.2 and later
        item._id = _need(item.parent, "id", "child")(item.name)
    else:
        item._nodeid = nodeid


def junit_names(nodeid: str) -> tuple[list[str], str]:
    """The parts of the classname, and the name, that pytest's `--junitxml` gives a test."""
    *scopes, name = _need(_junitxml, "mangle_test_address")(nodeid)
    return scopes, _need(_junitxml, "bin_xml_escape")(name)


def tear_down_for(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    """Tear down the fixtures that this test does not need."""
    _need(session, "_setupstate", "teardown_exact")(nextitem)


def remember(item: Any) -> Callable[[], None]:
    """Call this before a test's first run. The function returned makes it ready for another."""
    doctest = getattr(item, "dtest", None)  # Running one empties its globals.
    holders = [item, item.stash, item.keywords, *filter(None, [doctest])]
    names = [getattr(holder, "__dict__", None) or type(holder).__slots__ for holder in holders]
    before = [
        {name: _own_copy(getattr(holder, name)) for name in own}
        for holder, own in zip(holders, names, strict=True)
    ]

    def renew() -> None:
        vars(item).clear()
        for holder, values in zip(holders, before, strict=True):
            for name, value in values.items():
                setattr(holder, name, _own_copy(value))
        if inspect.ismethod(vars(item).get("_obj")) and item.cls:  # Each run gets a new `self`.
            vars(item).pop("_instance", None)
            item._obj = None
        if hasattr(item, "_initrequest"):
            item._initrequest()

    return renew


def _own_copy(value: object) -> object:
    return copy.copy(value) if type(value) in (list, dict, set) else value


def choose_nextitem(config: pytest.Config, choose: Callable[[Any], pytest.Item | None]) -> None:
    """Have `choose` replace the `nextitem` that every plugin's teardown hook is told."""
    caller: Any = config.hook.pytest_runtest_teardown
    call = _need(caller, "_hookexec")

    def call_with_choice(name: str, methods: object, arguments: Any, first: bool) -> object:
        __tracebackhide__ = True
        return call(name, methods, {**arguments, "nextitem": choose(arguments["nextitem"])}, first)

    caller._hookexec = call_with_choice


def remove_implementation(caller: object, plugin: object) -> None:
    """Take one hook from a plugin, and leave it its others."""
    with suppress(ValueError):  # pluggy has removed a plugin's second one with its first.
        _need(caller, "_remove_plugin")(plugin)


def fixtures_of(item: pytest.Item) -> dict[str, Sequence[Any]]:
    """The definitions of a test's fixtures, by name. Each has its `func` and its `argnames`."""
    return getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})


def arguments_of(item: pytest.Item) -> Sequence[str]:
    return getattr(getattr(item, "_fixtureinfo", None), "argnames", ())


def fields_of(report: pytest.TestReport) -> dict[str, Any]:
    """All but its id, which pytest 9.2 keeps as an object."""
    fields = vars(report).copy()
    fields.pop("_id" if "_id" in fields else "nodeid")
    return fields


def report_from(fields: dict[str, Any], nodeid: str) -> pytest.TestReport:
    report = object.__new__(pytest.TestReport)
    vars(report).update(_blank_report(nodeid), **fields)
    return report


@lru_cache(1)
def _blank_report(nodeid: str) -> dict[str, Any]:
    return vars(pytest.TestReport(nodeid, ("", None, ""), {}, "passed", None, "call"))


@contextmanager
def buffering_the_terminal(config: pytest.Config) -> Iterator[None]:
    """pytest writes a dot for each test, and flushes."""
    reporter = config.pluginmanager.getplugin("terminalreporter")
    writer = getattr(reporter, "_tw", SimpleNamespace(_file=io.StringIO()))
    file, writer._file = _need(writer, "_file"), io.StringIO()
    try:
        yield
    finally:
        buffered, writer._file = writer._file, file
        file.write(buffered.getvalue())


def passed_like(report: pytest.TestReport, when: str) -> pytest.TestReport:
    """A report on another phase of the same test."""
    other = copy.copy(report)
    vars(other).update(outcome="passed", longrepr=None, when=when)
    return other


def replace_capture(log: Log) -> Callable[[], None]:
    """Have pytest capture through `log`. The function returned ends that for nested runs."""
    capture: Any = importlib.import_module("_pytest.capture")
    original = _need(capture, "_get_multicapture")

    def through_the_log(method: str) -> object:
        if method == "no":
            return original(method)
        stdin = _need(capture, "SysCapture")(0)
        return _need(capture, "MultiCapture")(stdin, Capture(log, 1), Capture(log, 2))

    capture._get_multicapture = through_the_log
    return partial(setattr, capture, "_get_multicapture", original)


def replace_junit_writer(config: pytest.Config, writer: Any) -> None:
    config.stash[_need(_junitxml, "xml_key")] = writer
    config.pluginmanager.register(writer)  # pytest unregisters it at the end.


def log_file_descriptor(config: pytest.Config) -> int | None:
    handler = getattr(config.pluginmanager.getplugin("logging-plugin"), "log_file_handler", None)
    stream = getattr(handler, "stream", None)
    return stream.fileno() if stream else None


def wrap_shared_teardown(
    session: pytest.Session, wrapper: Callable[[Callable[[], None]], None]
) -> None:
    """Have `wrapper` run the teardown of each fixture, or finalizer, that outlives one test."""
    add = _need(session, "_setupstate", "addfinalizer")

    def add_wrapped(finalizer: Callable[[], None], node: object) -> None:
        add(finalizer if isinstance(node, pytest.Item) else partial(wrapper, finalizer), node)

    vars(session._setupstate)["addfinalizer"] = add_wrapped

    # A parametrized fixture is also torn down when its parameter changes, without any finalizer.
    definition = _need(importlib.import_module("_pytest.fixtures"), "FixtureDef")
    original = _need(definition, "finish")

    def finish(fixture: Any, request: object) -> None:
        __tracebackhide__ = True
        if fixture.scope == "function" or fixture.cached_result is None:
            original(fixture, request)
        else:
            wrapper(lambda: original(fixture, request))

    definition.finish = finish


def report_stray_exceptions(config: pytest.Config) -> None:
    """As pytest 8.4 and later do last: warn of those in finalizers and threads, or raise them."""
    gc.collect()
    for module, name in (
        ("_pytest.unraisableexception", "collect_unraisable"),
        ("_pytest.threadexception", "collect_thread_exception"),
    ):
        plugin = sys.modules.get(module)
        if config.pluginmanager.is_registered(plugin) and hasattr(plugin, name):
            getattr(plugin, name)(config)


def remember_locations() -> None:
    """pytest looks up a function's file and line for each of its parameters, which is slow."""
    python = importlib.import_module("_pytest.python")
    look_up = _need(python, "getfslineno")
    remembered = lru_cache(16)(look_up)

    def locate(obj: object) -> object:
        return remembered(obj) if inspect.isfunction(obj) else look_up(obj)

    vars(python)["getfslineno"] = locate


def temp_is_in_use(config: pytest.Config) -> bool:
    return bool(getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None))


def move_temp(config: pytest.Config, folder: Path) -> None:
    if factory := getattr(config, "_tmp_path_factory", None):
        _need(factory, "_given_basetemp")
        factory._given_basetemp = folder


def trim_terminal(config: pytest.Config) -> None:
    """Leave progress and failures to rigrun.

    pytest's account of many failures takes minutes, and its short one cuts lines, so that part
    of a secret would get past the mask.
    """
    if reporter := config.pluginmanager.getplugin("terminalreporter"):
        for name in ("summary_errors", "summary_failures"):
            _need(reporter, name)
            setattr(reporter, name, lambda: None)
        reporter.reportchars = _need(reporter, "reportchars").replace("f", "").replace("E", "")
        reporter._show_progress_info = reporter.showfspath = False


# Plugins.


def coverage_plugin(config: pytest.Config) -> Any:
    return config.pluginmanager.getplugin("_cov")


def is_xdists_controller(plugin: object) -> bool:
    return type(plugin).__name__ == "DSession"


def replace_xdists_controller(manager: pytest.PytestPluginManager, ours: object) -> None:
    """Before it starts its workers. Plugins know a distributed run by the name "dsession"."""
    for name in filter(manager.has_plugin, ("dsession", "terminaldistreporter")):
        manager.unregister(name=name)
    manager.register(ours, "dsession")


def gateway_spec(name: str) -> object:
    """Like execnet's `XSpec` of a local worker."""
    unset = dict.fromkeys(("ssh", "socket", "python", "chdir", "nice", "via"))
    return SimpleNamespace(id=name, popen=True, env={}, **unset)


def marks_all_dependencies() -> bool:
    """Whether pytest-dependency's `automark_dependency` is on."""
    return bool(getattr(sys.modules.get("pytest_dependency"), "_automark", False))


def stop_rerunfailures_server() -> None:
    """Beside xdist, pytest-rerunfailures starts a server thread, which would rule out forking."""
    if module := sys.modules.get("pytest_rerunfailures"):
        vars(module)["HAS_PYTEST_HANDLECRASHITEM"] = False


# torch, JAX and Triton.

# Set from the vendors' modules. Read at import, because a test may clear the environment.
_TORCH_MODULES = os.environ.get("RIGRUN_TORCH_MODULES", "").split(",")


def torch_backends() -> list[Any]:
    """torch's modules for accelerators, if torch has been imported."""
    modules = (getattr(sys.modules.get("torch"), name, None) for name in _TORCH_MODULES)
    return [module for module in modules if module is not None]


def is_really_initialized(backend: Any) -> bool:
    """A suite may mock the public function, so the flag behind it must agree."""
    flag = getattr(backend, "_initialized", True)
    return bool(flag) and getattr(backend, "is_initialized", lambda: False)() is True


def is_in_bad_fork(backend: Any) -> bool:
    return bool(getattr(backend, "_is_in_bad_fork", lambda: False)())


def _torch_starters(torch: Any) -> list[Any]:
    """The functions that start a device. Those of a build without it only raise."""
    built = (each for each in torch_backends() if getattr(each, "_is_compiled", lambda: True)())
    return [each._lazy_init for each in built if hasattr(each, "_lazy_init")]


DEVICE_STARTERS: dict[str, Callable[[Any], list[Any]]] = {
    "torch": _torch_starters,
    "jax._src.xla_bridge": lambda bridge: [getattr(bridge, "backends", None)],
}
"""For a module, how to find the functions through which it starts its devices."""


def seconds_tuning() -> float:
    """About how long Triton's autotuner has run here. A kernel knows its last search's time."""
    kernel = getattr(sys.modules.get("triton.runtime.jit"), "KernelInterface", None)
    tuners = {}
    for module in list(sys.modules.values()) if kernel else ():
        # Only modules that use Triton are searched, which keeps this quick.
        names = vars(module) if type(module) is ModuleType else {}
        for value in list(names.values()) if "triton" in names or "tl" in names else ():
            while issubclass(type(value), kernel):  # type: ignore[arg-type]
                if "bench_time" in vars(value):
                    searches = len(value.cache) if hasattr(value, "cache") else 1
                    tuners[id(value)] = value.bench_time * searches
                value = getattr(value, "fn", None)
    return float(sum(tuners.values()))


# NumPy.


def numpy_is_unseeded(random: Any) -> bool:
    """`numpy.random.seed` drops the seed sequence that the generator started from."""
    return _need(random, "mtrand", "_rand", "_bit_generator", "_seed_seq") is not None


# Python.


def run_exit_hooks() -> None:
    _need(atexit, "_run_exitfuncs")()


def disown_finalizers() -> None:
    """Keep this process from running the `weakref.finalize` clean-ups that it inherited."""
    for finalizer in list(_need(weakref.finalize, "_registry")):
        finalizer.atexit = False
