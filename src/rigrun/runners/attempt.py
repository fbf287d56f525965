"""Make one case out of what each of a test's processes reported. Most tests have just one."""

import math
import signal
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.deadlines import Deadline
from rigrun.model import metrics
from rigrun.model.case import SEVERITY, Case, Fault, Phase, Shortage, Test, as_earlier
from rigrun.process import logs
from rigrun.process.mailbox import Mailbox, Process
from rigrun.process.messages import Result
from rigrun.runners import hang, stacks

# How long the other ranks get once one has ended badly. They are usually waiting for it in a
# collective, whose own timeout is half an hour. A skip is less sure, so it gets longer.
_AFTER_FAILURE = 3
_AFTER_SKIP = 15
_TEXT_LIMIT = 32_000


@dataclass
class Attempt:
    """One try at one test, by all the ranks of one worker."""

    test: Test
    ranks: Mailbox
    deadline: Deadline
    began: float = field(default_factory=time.time)
    offsets: dict[Process, int] = field(default_factory=dict)
    results: dict[Process, Result] = field(default_factory=dict)
    fault: Fault = ""
    in_shared_teardown: Counter[Process] = field(default_factory=Counter)
    _crashed: set[Process] = field(default_factory=set)
    _hang: hang.Hang | None = None

    def add(self, process: Process, result: Result) -> None:
        self.results[process] = result

    def died(self, process: Process) -> None:
        self._crashed.add(process)
        self._worsen(process, f"crashed: the process {process.fate}", "crash")

    def _worsen(self, process: Process, message: str, fault: Fault) -> None:
        known = self.results.get(process) or Result(self.test.id, "errored")
        failed_at = known.failed_at or time.time()
        self.fault = self.fault or fault
        if self.in_shared_teardown[process]:
            known = replace(known, phase="shared-teardown")
        if process.exit and process.exit.out_of_memory:
            known = replace(known, out_of_host_memory=True)
        self.results[process] = replace(
            replace(known, events="", seconds=0),
            outcome="errored",
            message=message,
            failed_at=failed_at,
            final=True,
        )

    @property
    def complete(self) -> bool:
        everyone = len(self.results) == len(self.ranks.processes)
        return everyone and all(result.final for result in self.results.values())

    @property
    def failed(self) -> bool:
        return any(result.outcome in ("failed", "errored") for result in self.results.values())

    @property
    def split(self) -> bool:
        """Whether some ranks skipped and others did not, which leaves them out of step."""
        skips = sum(result.outcome == "skipped" for result in self.results.values())
        return 0 < skips < len(self.ranks.processes)

    def grace(self) -> Deadline | None:
        """The limit for ranks whose peers are no longer with them."""
        if len(self.ranks.processes) == 1 or not (self.failed or self.split):
            return None
        if self.failed:
            return Deadline.after(_AFTER_FAILURE, "was stopped {} after another rank failed")
        return Deadline.after(_AFTER_SKIP, "was still running {} after another rank skipped")

    def stopped(self, why: str, ends: Mapping[Process, int], folder: Path) -> None:
        """The processes were killed, when their logs had these `ends`. They ran in `folder`.

        Ranks that only waited for a failed one take no blame.
        """
        processes, results = self.ranks.processes, self.results
        running = {p: ends[p] for p in processes if not (p in results and results[p].final)}
        if len(processes) == 1:
            launched = stacks.by_rank(stacks.printed_since(processes[0], ends[processes[0]]))
            spots = hang.locate(launched, folder)
        else:
            spots = hang.locate_ranks(processes, running, folder)
        if self.failed and len(processes) > 1:
            self._hang = self._after_giving_up(spots, folder)
            return
        if len(spots) > 1:
            self._hang = hang.explain(spots, why)
        for process in running:
            self._worsen(process, why, "timeout")

    def _after_giving_up(self, spots: dict[int, hang.Spot], folder: Path) -> hang.Hang | None:
        """It was a hang after all, if the first rank to fail only timed out waiting for others."""
        failed = (p for p, result in self.results.items() if result.failed_at)
        for place, process in enumerate(sorted(failed, key=self._blame)):
            result, rank = self.results[process], self.ranks.processes.index(process)
            said = result.message if result.details else self._output(process, bad=True)
            complaint = hang.GAVE_UP.search(said)
            if not (complaint or place):
                return None
            where = f"at {result.file}:{result.line}" if result.line else ""
            if not result.details and (spot := hang.locate({rank: said}, folder)[rank]).frame:
                where = spot.words
            spots[rank] = hang.gave_up(where, complaint[0] if complaint else result.message)
        found = hang.explain(spots, "a collective timed out")
        return found if found.absent else None

    def case(self) -> Case:
        """The worst rank gives the outcome, and the earliest failure the message."""
        order = sorted(self.results, key=self._blame)
        first, many = self.results[order[0]], len(self.ranks.processes) > 1
        outcome = max((result.outcome for result in self.results.values()), key=SEVERITY.index)
        bad = outcome in ("failed", "errored")
        label = {p: f"rank {n}: " if many else "" for n, p in enumerate(self.ranks.processes)}
        said = {p: detail_of(result) or message_of(result) for p, result in self.results.items()}
        details = [label[p] + said[p] for p in order]
        details += [f"{label[p]}still running; stopped" for p in label if p not in self.results]
        # The rank to blame comes first, so that its output survives where a report cuts the text.
        absent = [p for n, p in enumerate(label) if self._hang and n in self._hang.absent]
        shown = dict.fromkeys([*absent, *order, *label]) if bad else label
        outputs = [(label[process], self._output(process, bad)) for process in shown]
        case = Case(
            self.test.id,
            self.test.classname,
            self.test.name,
            outcome,
            seconds=0 if self.fault else max(result.seconds for result in self.results.values()),
            message=(label[order[0]] if bad or self.split else "") + message_of(first),
            detail="\n\n".join(details) if bad else "",
            output="\n".join(
                f"{name}\n{words}" if many else words for name, words in outputs if words
            ),
            fault=self.fault,
            file=first.file or self.test.file,
            line=first.line,
            phase=self._phase(),
            xfail=outcome == "skipped" and first.xfail,
            attributes=first.attributes or None,
            device_fault=any(result.device_fault for result in self.results.values()),
            killed=any(map(_was_killed, self._crashed)),
            shortage=self._shortage() if bad else "",
            earlier=tuple(
                as_earlier(said, text.clip(at, _TEXT_LIMIT)) for said, at in first.reruns
            ),
            properties={
                metrics.with_rank(name, self.ranks.processes.index(process)): value
                for process in reversed(order)
                for name, value in self.results[process].properties.items()
            },
        )
        if not self._hang:
            return case
        tracebacks = [] if self.fault == "timeout" else [case.detail]
        detail = "\n\n".join([self._hang.detail, *tracebacks])
        return replace(case, message=self._hang.message, detail=detail)

    def decisive(self) -> Result | None:
        """The result of the rank that gives the case its outcome, if it has one of its own."""
        order = sorted(self.results, key=self._blame) if len(self.results) > 1 else self.results
        worst = max((self.results[p] for p in order), key=lambda r: SEVERITY.index(r.outcome))
        return worst if worst.final else None

    def _phase(self) -> Phase:
        phases = {result.phase for result in self.results.values()}
        order: tuple[Phase, ...] = ("collection", "shared-teardown", "teardown")
        return next((phase for phase in order if phase in phases), "")

    def _shortage(self) -> Shortage:
        return "host-memory" if any(r.out_of_host_memory for r in self.results.values()) else ""

    def _blame(self, process: Process) -> tuple[bool, float, int, int]:
        """A sort key that puts first the rank which is most likely the cause."""
        result = self.results[process]
        # A peer can notice a crash before the supervisor does, so a crash always comes first.
        crashed = process in self._crashed
        rank = self.ranks.processes.index(process)
        return not crashed, result.failed_at or math.inf, -SEVERITY.index(result.outcome), rank

    def _output(self, process: Process, bad: bool) -> str:
        result = self.results.get(process)
        whole = result.output if result and not self.fault else None
        start, end = whole or (self.offsets.get(process, 0), None)
        printed = logs.excerpt(process.log, start, end, brief=not bad)
        return stacks.shortened(printed) if self.fault else printed


def _was_killed(process: Process) -> bool:
    assert process.exit is not None
    ours = process.garbled or process.exit.out_of_memory
    return -process.exit.status in (signal.SIGKILL, signal.SIGTERM) and not ours


def message_of(result: Result) -> str:
    return text.clip(result.message, _TEXT_LIMIT)


def detail_of(result: Result) -> str:
    """The tracebacks and captured logs, as far as a report keeps them."""
    details = "\n\n".join(text.clip(detail, _TEXT_LIMIT) for detail in result.details)
    return text.clip(details, 3 * _TEXT_LIMIT)
