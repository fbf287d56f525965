"""Decide which workers to start, and which job each takes next. No processes, no clock.

Wide jobs, and those that take much memory, go first, so they never wait for a gap. Small ones fill
what is left, and enough memory is left for them to keep the cores busy. A worker stays with one
file while it can, because fixtures are shared there. Long work goes first.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rigrun.schedule.demands import Memory
from rigrun.schedule.jobs import Job, Needs
from rigrun.schedule.ramp import Ramp
from rigrun.schedule.seats import MOST_TO_A_DEVICE, Key, Seat, Seats

# Below this, a job is not worth taking out of its file's order.
_LONG_SECONDS = 0.1


class Capacity(NamedTuple):
    """How much may run at once."""

    devices: int
    """The CPU counts as one."""
    share: int
    """Workers to a device."""
    workers: int


@dataclass(order=True)
class _Streak:
    """Jobs that are best run one after another by the same worker."""

    priority: tuple[float, int]
    jobs: deque[Job] = field(compare=False)


@dataclass(eq=False)
class Worker:
    """One worker, with all its ranks. Its number is the lowest that was free."""

    number: int
    needs: Needs
    """Those of the jobs that it is on. Their shape never changes."""
    devices: tuple[int, ...]
    seat: Seat = field(default_factory=Seat)
    has_worked: bool = False
    surplus: bool = False
    """It was dismissed because its device has more workers than keep it busy."""
    streak: _Streak | None = None


@dataclass
class _Queue:
    """The waiting jobs that have the same needs."""

    waiting: int = 0
    tests: int = 0
    seconds: float = 0
    unclaimed: list[_Streak] = field(default_factory=list)
    """A heap of the streaks that no worker is on."""

    def peek(self, place: int) -> _Streak | None:
        """The unclaimed streak that will be taken after `place` others, without a scan of all."""
        if place >= len(self.unclaimed):
            return None
        first = [heapq.heappop(self.unclaimed) for _ in range(place + 1)]
        for streak in first:
            heapq.heappush(self.unclaimed, streak)
        return first[-1]

    def count(self, job: Job, sign: int) -> None:
        """Add a job to the totals, or with a `sign` of -1 take it away."""
        self.waiting += sign
        self.tests += sign * len(job.tests)
        self.seconds += sign * job.seconds


class Scheduler:
    """Holds the waiting jobs and the workers that exist.

    Its caller asks `place` for a worker to start, `take` for that worker's next job, and calls
    `release` when the worker has ended. It never learns what became of a test.
    """

    def __init__(self, capacity: Capacity, seats: Seats | None = None) -> None:
        """`seats` is shared with the other cells that run at the same time."""
        self.capacity = capacity
        self.share = capacity.share
        """Workers to a device for now, which may be fewer than there is room for."""
        self.ramp: Ramp | None = None
        """Without one, workers start as soon as there is room."""
        self.strict = False
        """Whether other cells' workers count towards the share."""
        self.booking = Memory()
        """The least that is booked for each process."""
        self.usual_host_mib = 0
        """The most that a test takes whose needs name no host memory."""
        self.seats = seats or Seats()
        self._keys: Sequence[Key] = ()
        self.workers: list[Worker] = []
        self.closed: set[Needs] = set()
        """Shapes for which no more workers are to be started."""
        self._queues: dict[Needs, _Queue] = {}
        self._order = itertools.count()

    def use(self, devices: Sequence[Key]) -> None:
        """Name the devices, as `seats` knows them. Later calls may add some. The CPU has none."""
        self._keys = devices
        self.capacity = self.capacity._replace(devices=len(devices) or self.capacity.devices)

    def add(self, jobs: Sequence[Job]) -> None:
        parallel = self.capacity.workers > 1
        long = max(_LONG_SECONDS, sum(job.seconds for job in jobs) / 50 / self.capacity.workers)
        by_file: dict[Needs, list[list[Job]]] = {}
        long_ones = []
        for job in jobs:
            self._queues.setdefault(job.needs, _Queue()).count(job, +1)
            files = by_file.setdefault(job.needs, [])
            if parallel and job.seconds >= long:
                long_ones.append([job])
            elif files and files[-1][0].tests[0].file == job.tests[0].file:
                files[-1].append(job)
            else:
                files.append([job])
        for together in itertools.chain(long_ones, *by_file.values()):
            heapq.heappush(self._queues[together[0].needs].unclaimed, self._streak(together))

    def _streak(self, jobs: Iterable[Job]) -> _Streak:
        jobs = deque(jobs)
        # A lone worker keeps the order of collection, as plain pytest would.
        seconds = sum(job.seconds for job in jobs) if self.capacity.workers > 1 else 0
        return _Streak((-seconds, next(self._order)), jobs)

    def waiting(self, needs: Needs) -> int:
        return self._queues[needs].waiting

    def waiting_needs(self) -> list[Needs]:
        return [needs for needs, queue in self._queues.items() if queue.waiting]

    def place(self) -> Worker | None:
        """One more worker, if there is both room and work for it."""
        if len(self.workers) >= self.capacity.workers:
            return None
        if any(worker.needs.session for worker in self.workers):
            return None
        with self.seats.lock:
            # Each cell may have one worker, so that none waits for all the others to finish.
            if 0 < len(self.workers) < len(self.seats.taken) and self.seats.cores_are_busy:
                return None
            queued = (needs for needs in self.waiting_needs() if needs.shape not in self.closed)
            for needs in sorted(queued, key=self._urgency):
                if (needs.session and self.workers) or self.waiting(needs) <= self._starting(needs):
                    continue
                devices = self._room(needs, seat := self._seat(needs))
                if devices and self._is_worth_starting(needs.shape):
                    seat.devices = tuple(self._keys[d] for d in devices) if self._keys else ()
                    self.seats.take(seat)
                    taken = {worker.number for worker in self.workers}
                    number = next(n for n in itertools.count() if n not in taken)
                    self.workers.append(Worker(number, needs, devices, seat))
                    return self.workers[-1]
        return None

    def _is_worth_starting(self, shape: Needs) -> bool:
        if not self.ramp or shape.fresh:
            return True
        places = self.capacity.devices // shape.devices
        tests = sum(self._queues[needs].tests for needs in self._of_shape(shape))
        return self.ramp.wants_another(len(self.workers_of(shape)) // places, tests / places)

    def workers_of(self, shape: Needs) -> list[Worker]:
        return [worker for worker in self.workers if worker.needs.shape == shape]

    def _of_shape(self, shape: Needs) -> list[Needs]:
        """The needs that jobs wait with, from the one that takes the most memory."""
        return sorted((n for n in self.waiting_needs() if n.shape == shape), reverse=True)

    def _seat(self, needs: Needs) -> Seat:
        processes, share = needs.ranks or 1, self.capacity.share
        stacked = -(-processes // needs.devices)
        return Seat(
            processes=processes,
            alone=needs.alone,
            apart=needs.apart or (needs.alone and not self._keys and self.capacity.devices == 1),
            device_mib=max(needs.device_mib, stacked * self.booking.device_mib),
            host_mib=max(needs.host_mib, self.usual_host_mib, processes * self.booking.host_mib),
            most=share if self.strict else max(share, MOST_TO_A_DEVICE),
        )

    def _spare_mib(self, needs: Needs) -> int:
        """What a new worker must leave free on a device, for those that small jobs still lack."""
        small = self._queues.get(needs.shape)
        if not (needs.device_mib and small):
            return 0
        places = min(self.capacity.workers, self.capacity.devices * self.share // needs.devices)
        lacking = min(places - len(self.workers) - 1, small.waiting) * needs.devices
        if lacking <= 0 or self._is_late(needs):
            return 0
        return lacking * self._seat(needs.shape).device_mib // self.capacity.devices

    def _starting(self, needs: Needs) -> int:
        """How many workers with these needs have yet to take a job."""
        return sum(worker.needs == needs and not worker.has_worked for worker in self.workers)

    def _urgency(self, needs: Needs) -> tuple[int, ...]:
        """Sorts first the needs whose workers should start first."""
        full_width = needs.devices == self.capacity.devices
        goes_last = needs.session, needs.apart, needs.alone
        size = -needs.devices, -needs.ranks, -needs.device_mib, -needs.host_mib
        return *goes_last, not full_width, not self._is_late(needs), *size

    def _is_late(self, needs: Needs) -> bool:
        """Whether a job is so long that it would end the run if it waited for others."""
        # Workers that are still starting will take the first streaks.
        if not (streak := self._queues[needs].peek(self._starting(needs))):
            return False
        work = sum(other.devices * queue.seconds for other, queue in self._queues.items())
        left = work / (self.capacity.devices * self.capacity.share)
        return streak.jobs[0].seconds >= max(left / 2, _LONG_SECONDS)

    def _room(self, needs: Needs, seat: Seat) -> tuple[int, ...]:
        """The least loaded devices that a new worker fits on. Empty if there are too few."""
        if not self.seats.admits(seat):
            return ()
        load = self._load()
        free = [d for d in range(len(load)) if load[d] < (1 if needs.alone else self.share)]
        if keys := self._keys:
            spare = self._spare_mib(needs)
            free = [d for d in free if self.seats.fits(seat, keys[d], spare)]
            load = [len(self.seats.on(key)) for key in keys]
        free.sort(key=load.__getitem__)
        return tuple(sorted(free[: needs.devices])) if len(free) >= needs.devices else ()

    def _load(self) -> list[int]:
        """How many of this cell's workers each device has. One that runs alone fills it."""
        load = [0] * self.capacity.devices
        for worker in (worker for worker in self.workers if not worker.surplus):
            for device in worker.devices:
                load[device] += self.capacity.share if worker.needs.alone else 1
        return load

    def take(self, worker: Worker, *, nearby: bool = False) -> Job | None:
        """The worker's next job. With `nearby`, only one from the file that it is on."""
        if worker.needs.fresh and worker.has_worked:
            return None
        if self.share < self.capacity.share and not (worker.needs.alone or nearby):
            load = self._load()
            worker.surplus |= min(load[device] for device in worker.devices) > self.share
        if worker.surplus:
            return None
        if not (worker.streak and worker.streak.jobs):
            if nearby:
                return None
            worker.streak = self._next_streak(worker)
        if not worker.streak:
            return None
        job = worker.streak.jobs.popleft()
        self._queues[worker.needs].count(job, -1)
        worker.has_worked = True
        return job

    def _next_streak(self, worker: Worker) -> _Streak | None:
        """Of the largest jobs within its booking, or else the largest that there is room for.

        So small tests, which often wait for a core, run beside large ones, which fill the device.
        """

        def can_wait(needs: Needs) -> bool:
            return needs.device_mib > worker.needs.device_mib and not self._is_late(needs)

        with self.seats.lock:
            for needs in sorted(self._of_shape(worker.needs.shape), key=can_wait):
                if self.seats.grow(worker.seat, self._seat(needs).device_mib):
                    worker.needs, unclaimed = needs, self._queues[needs].unclaimed
                    return heapq.heappop(unclaimed) if unclaimed else self._steal(worker)
        return None

    def book_exactly(self, worker: Worker) -> None:
        """Lower a worker's booking as a test begins. The one before held its memory until now."""
        if worker.seat.device_mib:
            with self.seats.lock:
                worker.seat.device_mib = self._seat(worker.needs).device_mib

    def _steal(self, thief: Worker) -> _Streak | None:
        """The later half of the longest streak that another worker is on."""
        streaks = (w.streak.jobs for w in self.workers if w.needs == thief.needs and w.streak)
        jobs = max(streaks, key=len, default=None)
        if not jobs:
            return None
        return self._streak(reversed([jobs.pop() for _ in range((len(jobs) + 1) // 2)]))

    def put_back(self, worker: Worker, jobs: Sequence[Job]) -> None:
        """Return jobs that the worker took but did not start."""
        assert worker.streak is not None
        worker.streak.jobs.extendleft(reversed(jobs))
        for job in jobs:
            self._queues[worker.needs].count(job, +1)

    def release(self, worker: Worker) -> None:
        self.workers.remove(worker)
        with self.seats.lock:
            self.seats.taken.remove(worker.seat)
        if worker.streak and worker.streak.jobs:
            heapq.heappush(self._queues[worker.needs].unclaimed, worker.streak)

    def drop(self, shape: Needs) -> list[Job]:
        """Remove and return every waiting job of this shape, unless a worker could take it."""
        dropped = [] if self.workers_of(shape) else self._of_shape(shape)
        jobs = [job for n in dropped for each in self._queues[n].unclaimed for job in each.jobs]
        self._queues |= {needs: _Queue() for needs in dropped}
        return jobs
