"""Make one case out of what each of a test's processes reported. Most tests have just one."""

import math
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from rigrun.gate import baselines
from rigrun.model.events import SEVERITY, Case, Fault
from rigrun.process import logs
from rigrun.process.connection import Deadline, Mailbox, Process
from rigrun.process.messages import Result
from rigrun.schedule.jobs import Test

# How long the other ranks get once one has ended badly. They are usually waiting for it in a
# collective, whose own timeout is half an hour. A skip is less sure, so it gets longer.
_AFTER_FAILURE = 3
_AFTER_SKIP = 15


@dataclass
class Attempt:
    test: Test
    crew: Mailbox
    deadline: Deadline
    began: float = field(default_factory=time.time)
    offsets: dict[Process, int] = field(default_factory=dict)
    results: dict[Process, Result] = field(default_factory=dict)
    fault: Fault = ""

    def add(self, process: Process, result: Result) -> None:
        self.results[process] = result

    def died(self, process: Process) -> None:
        self._worsen(process, f"crashed: the process {process.fate}", "crash")

    def _worsen(self, process: Process, message: str, fault: Fault) -> None:
        known = self.results.get(process) or Result(self.test.id, "errored")
        failed_at = known.failed_at or time.time()
        self.fault = self.fault or fault
        self.results[process] = replace(
            known, outcome="errored", message=message, failed_at=failed_at, final=True, seconds=0
        )

    @property
    def complete(self) -> bool:
        everyone = len(self.results) == len(self.crew.processes)
        return everyone and all(result.final for result in self.results.values())

    @property
    def failed(self) -> bool:
        return any(result.outcome in ("failed", "errored") for result in self.results.values())

    @property
    def split(self) -> bool:
        """Whether some ranks skipped and others did not, which leaves them out of step."""
        skips = sum(result.outcome == "skipped" for result in self.results.values())
        return 0 < skips < len(self.crew.processes)

    def grace(self) -> Deadline | None:
        """The limit for ranks whose peers are no longer with them."""
        if len(self.crew.processes) == 1 or not (self.failed or self.split):
            return None
        if self.failed:
            return Deadline.after(_AFTER_FAILURE, "was stopped {} after another rank failed")
        return Deadline.after(_AFTER_SKIP, "was still running {} after another rank skipped")

    def stopped(self, why: str) -> None:
        """The processes were killed. Ranks that only waited for a failed one take no blame."""
        blameless = self.failed and len(self.crew.processes) > 1
        for process in self.crew.processes:
            result = self.results.get(process)
            if not blameless and not (result and result.final):
                self._worsen(process, why, "timeout")

    def case(self) -> Case:
        """The worst rank gives the outcome, and the earliest failure the message."""
        order = sorted(self.results, key=self._blame)
        first, many = self.results[order[0]], len(self.crew.processes) > 1
        outcome = max((result.outcome for result in self.results.values()), key=SEVERITY.index)
        bad = outcome in ("failed", "errored")
        label = {p: f"rank {n}: " if many else "" for n, p in enumerate(self.crew.processes)}
        details = [f"{label[p]}{self.results[p].detail or self.results[p].message}" for p in order]
        details += [f"{label[p]}still running; stopped" for p in label if p not in self.results]
        # Where output is cut to fit, what stays is its start: that of the rank to blame.
        shown = dict.fromkeys([*order, *label]) if bad else label
        outputs = [(label[process], self._output(process, bad)) for process in shown]
        return Case(
            self.test.id,
            self.test.classname,
            self.test.name,
            outcome,
            seconds=0 if self.fault else max(result.seconds for result in self.results.values()),
            message=(label[order[0]] if bad or self.split else "") + first.message,
            detail="\n\n".join(details) if bad else "",
            output="\n".join(f"{name}{many * chr(10)}{said}" for name, said in outputs if said),
            fault=self.fault,
            file=first.file or self.test.file,
            line=first.line,
            earlier=("failed, and was run again by pytest-rerunfailures",) * first.reruns,
            properties={
                baselines.of_rank(name, self.crew.processes.index(process)): value
                for process in reversed(order)
                for name, value in self.results[process].properties.items()
            },
        )

    def _blame(self, process: Process) -> tuple[bool, float, int, int]:
        result = self.results[process]
        # A peer can notice a crash before word of it gets here, so a crash always comes first.
        crashed = result.message.startswith("crashed: ")
        rank = self.crew.processes.index(process)
        return not crashed, result.failed_at or math.inf, -SEVERITY.index(result.outcome), rank

    def _output(self, process: Process, bad: bool) -> str:
        result = self.results.get(process)
        whole = result.output if result and not self.fault else None
        start, end = whole or (self.offsets.get(process, 0), None)
        return logs.excerpt(process.log, start, end, brief=not bad)
