"""Send a plan's signals to rigrun's processes, as the record shows their cues."""

import math
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from chaos import processes
from chaos.plan import END, Plan, Strike
from chaos.record import Record


@dataclass(frozen=True)
class Hit:
    """A strike that reached a living process."""

    strike: Strike
    pid: int
    time: float
    """Just after the signal was sent."""


class Striker:
    def __init__(self, plan: Plan, record: Record, supervisor: int) -> None:
        self.hits: list[Hit] = []
        self._waiting = list(plan.strikes)
        self._tests = plan.runnable()
        self._record = record
        self._supervisor = supervisor

    def act(self) -> None:
        """Send what is due. A strike whose target is not there now waits for one."""
        for strike in self._waiting:
            due = time.monotonic() >= self._cued(strike) + strike.delay
            if due and not self._must_wait(strike) and self._send(strike):
                self._waiting = [] if strike.final else [s for s in self._waiting if s != strike]
                return

    def _cued(self, strike: Strike) -> float:
        names = self._tests if strike.cue == END else [strike.cue]
        return max(self._record.first_seen.get(name, math.inf) for name in names)

    def _must_wait(self, strike: Strike) -> bool:
        """With the supervisor dead and the agent stopped, nothing would be left to clean up."""
        if strike.label != "supervisor:SIGKILL":
            return False
        agents = (processes.ours(hit.pid) for hit in self.hits if hit.strike.target == "agent")
        return any(agent and processes.is_stopped(agent) for agent in agents)

    def _send(self, strike: Strike) -> bool:
        found = map(processes.ours, dict.fromkeys(self._candidates(strike.target)))
        victim = next((process for process in found if process), None)
        if not victim:
            return False
        try:
            victim.send_signal(signal.Signals[strike.signal])
        except psutil.NoSuchProcess:
            return False
        self.hits.append(Hit(strike, victim.pid, time.monotonic()))
        if strike.label == "supervisor:SIGSTOP":
            time.sleep(strike.pause)
            victim.resume()
        return True

    def _candidates(self, target: str) -> Iterator[int]:
        """Pids that have played this part, latest first."""
        workers = [entry.pid for entry in self._record.of("begin")]
        if target == "worker":
            yield from workers[:8]
        elif target == "collector":
            yield from (entry.pid for entry in self._record.of("start") if entry.pid not in workers)
        elif target == "agent":
            yield next(self._record.of("start")).parent
        else:
            yield self._supervisor
