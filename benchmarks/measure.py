"""Time commands, and refuse to compare those whose outcomes differ."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import phases

Argv = Sequence[str]
RIGRUN = (sys.executable, "-m", "rigrun")


class Differs(Exception):
    """A command's outcomes are not those of the row's first command."""

    def __init__(self, seconds: float, outcomes: Counter[str], log: str) -> None:
        self.seconds = seconds
        self.how = f"{outcomes['passed']} passed, {outcomes['failed']} failed"
        super().__init__(f"{log}\nafter {seconds:.2f}s: {self.how}")


@dataclass
class Bench:
    """One workload's folder, and the ways to run it."""

    folder: Path
    python: str
    device: str
    repeats: int
    env: dict[str, str]
    args: Argv = ()
    liger: Path | None = None
    """A checkout of Liger-Kernel."""
    brief: bool = False
    """First runs are timed only once."""
    peak_mib: int = 0
    """Of the largest process of the last command."""
    profile: Callable[[], dict[str, float]] = dict
    """Of the run whose time `rigrun` last gave. A large journal in memory would raise `peak_mib`,
    so it is read only on request."""
    expected: Counter[str] = field(default_factory=Counter)
    """The outcomes of the row's first command, which all others must match."""

    def run(self, argv: Argv, **env: str) -> None:
        with (self.folder / "output.log").open("a") as log:
            process = subprocess.Popen(
                argv, cwd=self.folder, env=self.env | env, stdout=log, stderr=log
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
        self.peak_mib = usage.ru_maxrss >> 10

    def time(self, *commands: Argv, at_once: int = 1, **env: str) -> float:
        if (out := self.folder / "out").exists():  # It is set aside, for --keep.
            out.rename(tempfile.mkdtemp(prefix=f".out-{time.time():.0f}-", dir=self.folder))
        started = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda argv: self.run(argv, **env), commands))
        return time.perf_counter() - started

    def timed_tests(self, *commands: Argv, at_once: int = 1, **env: str) -> float:
        """Like `time`, for commands that write JUnit files under out/."""
        seconds = self.time(*commands, at_once=at_once, **env)
        reports = map(ElementTree.parse, self.folder.glob("out/*.xml"))
        outcomes = Counter(_outcome(case) for each in reports for case in each.iter("testcase"))
        self.expected = self.expected or outcomes
        if not outcomes["passed"] or outcomes != self.expected:
            raise Differs(seconds, outcomes, (self.folder / "output.log").read_text()[-3000:])
        return seconds

    def median(self, argv: Argv) -> float:
        return statistics.median(self.timed_tests(argv) for _ in range(self.repeats))

    def pytest(self, *args: str, report: str = "peer") -> Argv:
        return (
            self.python,
            "-m",
            "pytest",
            "-q",
            f"--junitxml=out/{report}.xml",
            *self.args,
            *args,
        )

    def xdist(self, settings: Sequence[tuple[int, str]]) -> Iterator[tuple[str, float]]:
        """Try each worker count and mode once, then repeat the quickest with equal outcomes."""

        def once(workers: int, mode: str) -> float:
            argv = self.pytest(f"-n{workers}", f"--dist={mode}", "--max-worker-restart=99")
            threads = max(1, len(os.sched_getaffinity(0)) // workers)
            return self.timed_tests(argv, OMP_NUM_THREADS=str(threads))

        trials = {}
        for workers, mode in settings:
            try:
                trials[workers, mode] = once(workers, mode)
                yield f"  xdist -n{workers} {mode}", trials[workers, mode]
            except Differs as differs:
                yield f"  xdist -n{workers} {mode}: {differs.how}", differs.seconds
        if trials:
            best = min(trials, key=trials.__getitem__)
            more = [once(*best) for _ in range(self.repeats - 1)]
            yield "xdist at its best", statistics.median([trials[best], *more])

    def file_by_file(self, at_once: int) -> float:
        """Measured once: it is already a sum over many processes."""
        names = sorted(path.name for path in self.folder.glob("test_*.py"))
        commands = [self.pytest(name, report=name) for name in names]
        return self.timed_tests(*commands, at_once=at_once, OMP_NUM_THREADS="1")

    def rigrun(self, *flags: str, first: bool) -> float:
        """With rigrun's defaults. A `first` run has no history; another has that of the last."""
        where = ("--interpreter", self.python, "--device", self.device, "--out", "out")
        argv = (*RIGRUN, "pytest", *where, *flags, "--", *self.args)
        cache = self.folder / "cache"
        runs = {}
        for _ in range(1 if first and self.brief else self.repeats):
            if first:
                shutil.rmtree(cache, ignore_errors=True)
            began = time.time()
            seconds = self.timed_tests(argv, RIGRUN_CACHE_DIR=str(cache))
            kept = self.folder / f".journal-{began}"
            kept.hardlink_to(self.folder / "out/journal.jsonl")
            runs[seconds] = partial(phases.of, kept, began, began + seconds)
        self.profile = runs[median := statistics.median_high(runs)]
        return median

    def says(self, words: str) -> bool:
        """Whether the last run's journal or rigrun.log has these words."""
        paths = (self.folder / "out" / name for name in ("journal.jsonl", "logs/rigrun.log"))
        return any(words in path.read_text() for path in paths)


def _outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if "skipped" in tags:
        return "skipped"
    return "failed" if tags & {"failure", "error"} else "passed"
