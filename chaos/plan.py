"""Turn a seed into a round: its suites, its options and its faults."""

import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")

TIMEOUT = 4
"""Seconds for one test. A healthy one takes milliseconds, so load alone does not reach this."""

_TESTS = 200
"""The mean size of a round with the cheapest options."""

# The kinds of fault in a test. `inside.FAULTS` has the code of each.
RAISES = ("failure", "flaky", "MemoryError", "sys.exit", "pytest.exit", "KeyboardInterrupt")
DEATHS = ("segfault", "abort", "SIGKILL", "os._exit")
HANGS = ("sleep", "hold-gil", "SIGSTOP")
HARMLESS = ("binary-output", "child", "daemon")
CLOSES = "close-descriptors"
KINDS = (*RAISES, *DEATHS, *HANGS, *HARMLESS, CLOSES)

END = "end"
"""The cue that is given when every test has begun."""
TEARDOWN = "teardown"
"""The name under which a pipeline's teardown step is recorded."""

# Targets and signals, with their weights. A round has at most one final strike, as its last.
_SURVIVABLE = {
    ("worker", "SIGKILL"): 5,
    ("worker", "SIGSTOP"): 1,
    ("collector", "SIGKILL"): 3,
    ("collector", "SIGSTOP"): 2,
    ("agent", "SIGSTOP"): 2,
    ("supervisor", "SIGSTOP"): 2,
}
_FINAL = {
    ("agent", "SIGKILL"): 2,
    ("agent", "SIGTERM"): 1,
    ("supervisor", "SIGINT"): 2,
    ("supervisor", "SIGTERM"): 2,
    ("supervisor", "SIGKILL"): 3,
}


@dataclass(frozen=True)
class Fault:
    """What a test, or a file that is being imported, does to its own process."""

    kind: str
    phase: str
    """import, setup, call or teardown. Set-up and teardown are those of a fixture."""
    rank: int = 0
    once: bool = False
    """Only the first attempt has the fault."""

    @property
    def label(self) -> str:
        return f"{self.phase}:{self.kind}"

    @property
    def harmful(self) -> bool:
        return self.kind not in HARMLESS

    @property
    def survivable(self) -> bool:
        """Whether a pass and an error are both right, as the code itself may run to its end."""
        return self.kind == CLOSES or self.label == "import:SIGSTOP"


@dataclass(frozen=True)
class Strike:
    """A signal from outside, sent `delay` seconds after the record shows `cue`."""

    target: str
    signal: str
    cue: str
    """The name of a suite, a file or a test, or `END` or `TEARDOWN`."""
    delay: float
    pause: float
    """How long a supervisor stays stopped. Any other process is left for rigrun to resume."""

    @property
    def label(self) -> str:
        return f"{self.target}:{self.signal}"

    @property
    def final(self) -> bool:
        return (self.target, self.signal) in _FINAL


@dataclass(frozen=True)
class File:
    suite: str
    name: str
    tests: tuple[str, ...]


@dataclass(frozen=True)
class Options:
    suites: tuple[str, ...]
    pipeline: bool
    device: str
    workers: int
    ranks: int
    forks: bool
    hook: str
    retries: int
    isolate: str
    group: str


@dataclass(frozen=True)
class Plan:
    """One round. Every suite, file and test has a name of its own."""

    seed: int
    options: Options
    files: tuple[File, ...]
    faults: Mapping[str, Fault]
    """By the name of the file or test."""
    known: frozenset[str]
    strikes: tuple[Strike, ...]
    rehearsed: bool
    """A run without faults goes first, and leaves its green reports in the output folder."""

    def without(self, names: Collection[str]) -> "Plan":
        """The same round, less the faults with these kinds or labels."""
        faults = {n: f for n, f in self.faults.items() if not {f.kind, f.label} & {*names}}
        strikes = tuple(strike for strike in self.strikes if strike.label not in names)
        return replace(self, faults=faults, strikes=strikes)

    def runnable(self) -> list[str]:
        """The tests whose file is sure to import."""
        return list(_runnable(self.files, self.faults))


def make(seed: int) -> Plan:
    chance = random.Random(seed)
    options = _options(chance)
    files = tuple(_files(chance, options))
    faults = _test_faults(chance, options, files)
    # One unexcused fault among many excused ones is where a wrong pass would show.
    mood = _pick(chance, {"green": 5, "one red": 2, "red": 3})
    harmful = [name for name, fault in faults.items() if fault.harmful]
    known = {name for name in harmful if not (faults[name].once and options.retries)}
    if mood == "one red" and known:
        known.remove(chance.choice(sorted(known)))
    elif mood == "red":
        known = {name for name in sorted(known) if chance.random() < 0.3}
    faults |= _import_faults(chance, options, files, harmful=mood == "red")
    strikes = tuple(_strikes(chance, options, files, faults)) if chance.random() < 0.55 else ()
    rehearsed = chance.random() < (0.4 if any(strike.final for strike in strikes) else 0.03)
    return Plan(seed, options, files, faults, frozenset(known), strikes, rehearsed)


def _pick(chance: random.Random, weights: Mapping[T, int]) -> T:
    return chance.choices(list(weights), list(weights.values()))[0]


def _options(chance: random.Random) -> Options:
    forks, ranks = chance.random() < 0.88, _pick(chance, {1: 6, 2: 1})
    return Options(
        suites=_pick(chance, {("a",): 6, ("a", "b"): 3, ("a", "b", "c"): 1 if forks else 0}),
        pipeline=chance.random() < 0.25,
        device=_pick(chance, {"cpu": 2, "cuda": 1}),
        workers=chance.randint(1, 4 // ranks),
        ranks=ranks,
        forks=forks,
        hook=_pick(chance, {"none": 2, "once": 1, "knows of workers": 1}),
        retries=_pick(chance, {0: 6, 1: 3, 2: 1}),
        isolate=_pick(chance, {"none": 8, "file": 1, "test": 1 if forks else 0}),
        group=_pick(chance, {"test": 4, "file": 1}),
    )


def _files(chance: random.Random, options: Options) -> Iterator[File]:
    # Starting rigrun costs as much as 80 crashes, so a round is large unless its options are dear.
    cost = options.ranks * (1 + options.retries) * (3 if options.isolate == "test" else 1)
    tests = _TESTS // cost // len(options.suites) if options.forks else 10
    for suite in options.suites:
        count = chance.randint(2, 5 if options.forks else 3)
        for number in range(count):
            name, size = f"test_{suite}{number}", 2 + chance.randint(0, 2 * tests // count)
            yield File(suite, name, tuple(f"{name}_{n}" for n in range(size)))


def _test_faults(
    chance: random.Random, options: Options, files: Collection[File]
) -> dict[str, Fault]:
    tests = [test for file in files for test in file.tests]
    # Without forks, each replacement of a worker costs a start of pytest.
    count = round(len(tests) * chance.uniform(0.4, 0.7)) if options.forks else min(4, len(tests))
    kinds = chance.choices([*RAISES, *DEATHS, *HARMLESS, CLOSES], k=count)
    if chance.random() < 0.15:
        kinds[0] = chance.choice(HANGS)
    faults = {}
    for test, kind in zip(chance.sample(tests, count), kinds, strict=True):
        recovers = options.retries > 0 and (kind in HANGS or chance.random() < 0.7)
        phase = chance.choice(("setup", "call", "teardown"))
        once = recovers or kind == "flaky"
        faults[test] = Fault(kind, phase, chance.randrange(options.ranks), once)
    return faults


def _import_faults(
    chance: random.Random, options: Options, files: Collection[File], *, harmful: bool
) -> dict[str, Fault]:
    # A child that is running after collection rules out forks.
    kinds = ["binary-output"] if options.forks else [*HARMLESS]
    if harmful:
        kinds += [kind for kind in (*RAISES, *DEATHS, CLOSES) if kind != "flaky"]
        kinds += HANGS if chance.random() < 0.4 else ()
    faults = {}
    for suite in options.suites:
        names = [file.name for file in files if file.suite == suite]
        names.remove(chance.choice(names))  # Each suite keeps a file that imports.
        for name in names:
            if chance.random() < (0.4 if harmful else 0.15):
                faults[name] = Fault(chance.choice(kinds), "import")
    return faults


def _strikes(
    chance: random.Random, options: Options, files: Collection[File], faults: Mapping[str, Fault]
) -> Iterator[Strike]:
    count = chance.randint(1, 3)
    aims = [_pick(chance, _SURVIVABLE) for _ in range(count)]
    if chance.random() < 0.5:
        aims[-1] = _pick(chance, _FINAL)
    tests = list(_runnable(files, faults))
    collecting = [*options.suites, *(file.name for file in files)]
    for target, signal in dict.fromkeys(aims):
        early = {"worker": 0, "collector": 6}.get(target, 1)
        cues = {chance.choice(collecting): early, chance.choice(tests): 6, END: 1}
        if (target, signal) in _FINAL and target == "supervisor":
            cues |= {END: 2, TEARDOWN: 4 if options.pipeline else 0}
        cue = _pick(chance, cues)
        delay = chance.uniform(0, 0.4) if cue == END else chance.choice((0, chance.uniform(0, 0.1)))
        yield Strike(target, signal, cue, delay, pause=chance.choice((0.3, TIMEOUT + 1)))


def _runnable(files: Collection[File], faults: Mapping[str, Fault]) -> Iterator[str]:
    for file in files:
        if file.name not in faults or not faults[file.name].harmful:
            yield from file.tests
