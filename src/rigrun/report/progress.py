"""Show a run as it goes: a live view on a terminal, plain lines anywhere else."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from rigrun.base import console, text
from rigrun.model import likeness
from rigrun.model.case import Case
from rigrun.model.events import Began, Event, Header, Note, Printed, Selected

if TYPE_CHECKING:
    from rich.console import RenderableType

# Past this many tests, a line for each would bury the failures.
_MOST_LINES = 2000
_MOST_ALIKE = 5
"""Of tests that fail or skip for one cause, so many get a line."""
_QUIET_SECONDS = 10
_MOST_WORKERS_SHOWN = 12


def announce(header: Header) -> None:
    """The first lines of a run."""
    abi = "" if header.abi is None else f", ABI {header.abi}"
    console.say(
        header.cell + (" shard {}/{}".format(*header.shard) if header.shard else ""), "bold"
    )
    console.say(f"  python   {header.python} ({header.interpreter})")
    console.say(f"  torch    {header.torch + abi if header.torch else 'not installed'}")
    why = "since no accelerator is visible" if header.device == "cpu" else "chosen automatically"
    chosen = f", {why}" if header.automatic else ""
    console.say(f"  devices  {', '.join(header.devices) or header.device} ({header.model}){chosen}")


class Lines:
    """Prints a line for each test. Where that would bury a failure, it is every few seconds."""

    def __init__(self) -> None:
        self.total = 0
        self.counts: Counter[str] = Counter()
        self._causes: Counter[str] = Counter()
        self._last_line = time.monotonic()

    def show(self, event: Event) -> None:
        match event:
            case Case():
                self.counts[event.outcome] += 1
                self._show_case(event)
            case Selected():
                self.total = len(event.tests)
                excluded = f", {event.excluded} excluded" if event.excluded else ""
                self._say(f"  tests    {self.total} selected{excluded}")
            case Note(words, minor=True):
                self._say(words, "dim")
            case Printed(words):
                console.quote(words)

    def _show_case(self, case: Case) -> None:
        if not (case.bad or case.flaky or self._lists_every_test() or self._has_been_quiet()):
            return
        alike = 0
        if case.outcome != "passed":
            cause = likeness.nameless_signature(case) if case.bad else case.message
            alike = self._causes[cause] = self._causes[cause] + 1
        if alike <= _MOST_ALIKE or self._has_been_quiet():
            self._say(self._describe(case), "red" if case.bad else None)
        elif alike == _MOST_ALIKE + 1:
            why = text.first_line(case.message, 120)
            self._say(f"... more {case.outcome} like this, and are only counted: {why}", "dim")

    def _lists_every_test(self) -> bool:
        return self.total <= _MOST_LINES

    def _has_been_quiet(self) -> bool:
        return time.monotonic() - self._last_line > _QUIET_SECONDS

    def _describe(self, case: Case) -> str:
        done = self.counts.total()
        word = "flaky" if case.flaky else "not run" if case.missing else case.outcome
        why = f": {text.first_line(case.message, 120)}" if case.message else ""
        why = f": {case.rate}{why}" if case.rate else why
        place = f"[{done}/{max(done, self.total)}]"
        return f"{place} {word.upper():7} {case.id} ({text.duration(case.seconds)}){why}"

    def _say(self, line: str, colour: str | None = None) -> None:
        self._last_line = time.monotonic()
        console.say(line, colour)

    def close(self) -> None: ...


class Live(Lines):
    """Failures scroll past as lines. Below them are a bar, and what each worker is running."""

    def __init__(self) -> None:
        from rich.live import Live as Display

        super().__init__()
        self._running: dict[int, tuple[str, float]] = {}
        self._started = time.monotonic()
        self._display = Display(get_renderable=self._render, transient=True, redirect_stderr=False)
        self._display.start()

    def show(self, event: Event) -> None:
        if isinstance(event, Began):
            self._running[event.worker] = event.test, time.monotonic()
        elif isinstance(event, Case) and event.worker is not None:
            self._running.pop(event.worker, None)
        super().show(event)

    def _lists_every_test(self) -> bool:
        return False

    def _has_been_quiet(self) -> bool:
        return False  # The bar shows that the run is alive.

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        now, counts = time.monotonic(), dict(self.counts)  # Copies, as this runs in rich's thread.
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "starting"
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(self.total or None, sum(counts.values()), width=30),
            Text(f"{tally} of {self.total or '?'}, {text.duration(round(now - self._started))}"),
        )
        rows = (
            f"  {worker:>2} {text.duration(round(now - since)):>6} {console.inert(test)}"
            for worker, (test, since) in sorted(dict(self._running).items())[:_MOST_WORKERS_SHOWN]
        )
        return Group(bar, *(Text(row, "dim", no_wrap=True, overflow="ellipsis") for row in rows))

    def close(self) -> None:
        self._display.stop()


def start() -> Lines:
    return Live() if console.interactive() and not console.is_labelled() else Lines()
