"""Sort ctest's arguments: those that choose tests, those for each test, and those for the run."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rigrun.base.errors import UsageError

_SHORT = {
    "-R": "--tests-regex",
    "-E": "--exclude-regex",
    "-L": "--label-regex",
    "-LE": "--label-exclude",
    "-FA": "--fixture-exclude-any",
    "-FS": "--fixture-exclude-setup",
    "-FC": "--fixture-exclude-cleanup",
    "-I": "--tests-information",
}
_FILTERS = {*_SHORT.values(), "--tests-from-file", "--exclude-from-file"}
_FILTER_SWITCHES = {"-U", "--union", "--rerun-failed"}
# These only change what ctest prints, which rigrun reads. The logs hold each test's whole output.
_DISPLAY = {
    *("-Q", "--quiet", "-V", "--verbose", "-VV", "--extra-verbose", "--debug"),
    *("--progress", "--output-on-failure"),
}
_AS_COMMAND = "run ctest as a `command` suite, with `junit` naming its --output-junit file"
_REFUSED = {
    r"-N|--show-only|--print-labels|--list-presets|--?help.*|-[hH]|--?version": (
        "it runs no test; ask ctest itself"
    ),
    r"-[DMTSA].*|--(dashboard|test-model|test-action|script.*|build-and-test|add-notes)": (
        f"it needs one ctest process for the whole run; {_AS_COMMAND}"
    ),
    r"--preset|--presets-file": f"give the preset's options as arguments, or {_AS_COMMAND}",
    r"-O.*|--output-log": "each test has a log of its own, in the output folder's logs/",
    r"-F": "use --last-failed, which also runs what an interrupted run left",
    r"--stop-time": "use the suite's `suite_timeout`",
    r"--schedule-random-seed": f"rigrun cannot repeat ctest's order; {_AS_COMMAND}",
    r"--test-dir": "set the suite's `ctest.dir`",
}


@dataclass
class Options:
    """What a suite's arguments and variables ask of ctest."""

    filters: list[str] = field(default_factory=list)
    """Only the listing gets these."""
    common: list[str] = field(default_factory=list)
    """Every ctest process gets these."""
    jobs: int = 0
    stop_on_failure: bool = False
    shuffle: bool = False
    junit: str = ""
    resource_spec: str = ""
    timeout: float = 0
    tries: int = 1
    """How often `--repeat` may run one test."""


def parse(args: Sequence[str], env: Mapping[str, str]) -> Options:
    options, words = Options(), deque(args)
    if (level := env.get("CTEST_PARALLEL_LEVEL", "").strip()).isdecimal():
        options.jobs = int(level)
    while words:
        if words[0] == "--":  # The rest is for the tests.
            options.common += words
            break
        _take(options, words)
    return options


def _take(options: Options, words: deque[str]) -> None:
    word = words.popleft()
    name, equals, attached = word.partition("=")

    def value() -> str:
        if not (equals or words):
            raise UsageError(f"ctest: {word} needs a value")
        return attached if equals else words.popleft()

    if _SHORT.get(name, name) in _FILTERS:
        options.filters += [name, value()]
    elif word in _FILTER_SWITCHES or word.startswith(tuple(_SHORT)):
        options.filters.append(word)
    elif name == "--parallel" or word.startswith("-j"):
        count = attached if equals or name == "--parallel" else word[2:]
        if not count and words and not words[0].startswith("-"):
            count = words.popleft()
        options.jobs = int(_number(word, count or "0"))
    elif word == "--stop-on-failure":
        options.stop_on_failure = True
    elif word == "--schedule-random":
        options.shuffle = True
    elif name == "--output-junit":
        options.junit = value()
    elif name == "--resource-spec-file":
        options.resource_spec = value()
    elif name == "--timeout":
        options.common += [name, value()]
        options.timeout = _number(name, options.common[-1])
    elif name in ("--repeat", "--repeat-until-fail"):
        options.common += [name, value()]
        options.tries = int(_number(name, options.common[-1].rpartition(":")[2]))
    elif name == "--no-tests":  # An empty selection always fails.
        value()
    elif word not in _DISPLAY:
        for pattern, remedy in _REFUSED.items():
            if re.fullmatch(pattern, name):
                raise UsageError(f"ctest's {name} cannot be used in a ctest suite: {remedy}")
        options.common.append(word)


def _number(flag: str, word: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", word):
        raise UsageError(f"ctest: {flag} needs a number, not {word!r}")
    return float(word)
