"""Tell which rank the others were waiting for, from where each was when time ran out."""

import linecache
import os
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from rigrun.base import text
from rigrun.process.mailbox import Process
from rigrun.runners import stacks
from rigrun.runners.stacks import Frame, Stack

GAVE_UP = re.compile(
    r"Timed out waiting \d+ms|Timed out after \d+ seconds waiting for clients|wait timeout after"
    r"|failed to pass monitoredBarrier|client socket has timed out|Operation timed out!"
    r"|Watchdog caught collective operation timeout"
)
"""How gloo, NCCL and torch's store say that their own limit has passed."""

# torch and rigrun may run from their sources.
_LIBRARY = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/python3[^/]*/|^<frozen "
    r"|/torch/(?:distributed/|nn/|autograd/|cuda/|_)(?!.*test_)|/rigrun/agent/"
)
_PYTEST = re.compile(r"/(?:_pytest|pluggy)/")
_THREADING = re.compile(r"/python3[^/]*/threading\.py$")
_DISTRIBUTED = re.compile(r"/torch/(?:distributed/|nn/parallel/distributed\.py)")

_COLLECTIVE = (
    r"barrier|rendezvous|all_?reduce|all_?gather|all_?to_?all|reduce_?scatter|broadcast|bcast"
)
# These two are for the names of functions, whether in a stack or called on a line of source.
_FOR_RANKS = re.compile(
    rf"_?(?:{_COLLECTIVE}|backward|synchronize|destroy_process_group)", re.IGNORECASE
)
_FOR_ANYONE = re.compile(
    rf"(?!test)\w*(?:{_COLLECTIVE})\w*|recv\w*|accept|wait_for_\w*(?:rank|peer|other)\w*",
    re.IGNORECASE,
)
_TORCH_WAITS = ("wait", "item", "cpu", "tolist")
"""Methods that leave no frame. With NCCL a collective returns at once, and a rank waits here."""
_CALL = re.compile(r"(\w+)\(")
_MOST_PLACES = 6


class Waits(IntEnum):
    """For whom a rank may be waiting."""

    FOR_NOBODY = 0
    FOR_ANYONE = 1
    """As on a socket, whose other end may or may not be a rank."""
    FOR_RANKS = 2


class Spot(NamedTuple):
    """Where one rank was."""

    words: str
    """What follows "rank 1 is", as in "at test_a.py:3 in load"."""
    waits: Waits | None = None
    """None if there is no telling."""
    frame: Frame | None = None
    past: bool = False
    """It is no longer there, and `words` follow "rank 1 has"."""


_FINISHED = Spot("finished", past=True)
_UNSEEN = Spot("in an unknown place, having printed no Python stack")


class Hang(NamedTuple):
    """The account of a hang."""

    message: str
    absent: Sequence[int]
    """The ranks to blame. Empty if that is not clear."""
    detail: str
    """Where every rank was. The message may have room for only some."""


def locate_ranks(
    ranks: Sequence[Process], stopped: Mapping[Process, int], folder: Path
) -> dict[int, Spot]:
    """Each rank's spot. Those that had to be `stopped` come with where their logs ended then."""
    printed = {ranks.index(rank): stacks.printed_since(rank, end) for rank, end in stopped.items()}
    return dict.fromkeys(range(len(ranks)), _FINISHED) | locate(printed, folder)


def locate(printed: Mapping[int, str], folder: Path) -> dict[int, Spot]:
    """Each rank's spot, given what it printed when interrupted. Files are named from `folder`."""
    ranks = {rank: list(map(_within_pytest, stacks.read(log))) for rank, log in printed.items()}
    # A function of the suite's that all ranks are in does not tell them apart, whatever its name.
    functions = [{frame.function for frame in threads[0]} for threads in ranks.values() if threads]
    shared = set.intersection(*functions) if len(functions) > 1 else set()
    return {rank: _locate(threads, shared, folder) for rank, threads in ranks.items()}


def gave_up(where: str, complaint: str) -> Spot:
    """For a rank that a collective's own limit has failed. `where` may be empty."""
    words = " ".join(filter(None, ["given up waiting", where, f"({text.first_line(complaint)})"]))
    return Spot(words, Waits.FOR_RANKS, past=True)


def _within_pytest(stack: Stack) -> Stack:
    return list(takewhile(lambda frame: not _PYTEST.search(frame.file), stack)) or stack[:1]


def _own(stack: Stack) -> Stack:
    return [frame for frame in stack if not _LIBRARY.search(frame.file)]


def _locate(threads: list[Stack], shared: set[str], folder: Path) -> Spot:
    if not threads:
        return _UNSEEN
    main, *helpers = threads
    own = _spot(main, shared, folder)
    if not _THREADING.search(main[0].file):
        return own
    # The main thread waits for another, which may in turn wait for ranks.
    others = [_spot(each if _own(each) else each + main, shared, folder) for each in helpers]
    joins = any(frame.function in ("join", "result") for frame in main)
    joined = [spot for spot in others if joins and spot.frame != own.frame]
    return max([*joined, own, *others], key=lambda spot: spot.waits or 0)


def _spot(stack: Stack, shared: set[str], folder: Path) -> Spot:
    own = _own(stack) or stack[-1:]  # An installed suite's files look like a library's.
    waits, call = _waiting(stack[: stack.index(own[0])], own, shared, folder)
    words = f"at {_place(own[0], folder)} in {own[0].function}"
    if callers := [frame for frame in own[1:] if frame.function != "<module>"] or own[1:]:
        words += f", from {_place(callers[-1], folder)}"
    if call and call != own[0].function:
        words = f"in {call} {words}"
    return Spot(words, waits, own[0])


def _waiting(below: Stack, own: Stack, shared: set[str], folder: Path) -> tuple[Waits, str]:
    """Whether a thread waits, and in which call. `below` are the library frames under its own."""
    distributed = [frame.function for frame in below if _DISTRIBUTED.search(frame.file)]
    if distributed and not distributed[-1].startswith(("get_", "is_")):
        public = [name for name in distributed if not name.startswith(("_", "wrap"))]
        return Waits.FOR_RANKS, (public or distributed)[-1]
    calls = [frame.function for frame in reversed(below)]
    if not below:  # It is in a function that is not written in Python.
        source = linecache.getline(str(folder / own[0].file), own[0].line).partition("#")[0]
        calls = [] if "sleep(" in source else _CALL.findall(source)
        if method := next((call for call in calls if call in _TORCH_WAITS), ""):
            return Waits.FOR_RANKS, method
    calls += [frame.function for frame in own if frame.function not in shared]
    for waits, names in ((Waits.FOR_RANKS, _FOR_RANKS), (Waits.FOR_ANYONE, _FOR_ANYONE)):
        if call := next(filter(names.fullmatch, calls), ""):
            return waits, call
    if any("/multiprocessing/" in frame.file for frame in below) and calls[0] == "wait":
        return Waits.FOR_ANYONE, "wait"
    return Waits.FOR_NOBODY, ""


def _place(frame: Frame, folder: Path) -> str:
    return f"{frame.file.removeprefix(f'{folder}{os.sep}')}:{frame.line}"


def explain(spots: Mapping[int, Spot], why: str) -> Hang:
    """Blame the ranks that wait less than others do. `why` is as in "timed out after 5s"."""
    running = {rank: spot for rank, spot in spots.items() if spot != _FINISHED}
    finished = sorted(spots.keys() - running.keys())
    levels = {spot.waits for spot in running.values() if spot.waits is not None}
    absent: list[int] = []
    if len(levels) > 1:
        absent = sorted(rank for rank, spot in running.items() if spot.waits == min(levels))
    elif all(spot.waits == Waits.FOR_RANKS for spot in running.values()):
        absent = finished
    said = _whereabouts(spots, absent)
    if absent:
        lead = f"{_ranks(absent)} did not arrive ({why})"
    elif finished and not any(spot.waits for spot in running.values()):  # Nobody was kept waiting.
        lead = f"{_ranks(list(running))}: {why}"
        return Hang(lead, sorted(running), "\n  ".join([lead, *said]))
    elif len(set(spots.values())) == 1 and levels:
        lead = f"{why}, with all ranks in the same place"
    else:
        lead = f"{why}, and no rank is clearly to blame"
    message = f"{lead}: {text.sample(said, _MOST_PLACES, '; ')}"
    return Hang(message, absent, "\n  ".join([lead, *said]))


def _whereabouts(spots: Mapping[int, Spot], absent: list[int]) -> list[str]:
    """A sentence for each spot, those of the absent ranks first."""
    together: dict[Spot, list[int]] = {}
    for rank in sorted(spots, key=lambda rank: (rank not in absent, spots[rank].past, rank)):
        together.setdefault(spots[rank], []).append(rank)
    said = []
    for spot, ranks in together.items():
        one, many = ("waits", "wait") if spot.waits and ranks[0] not in absent else ("is", "are")
        one, many = ("has", "have") if spot.past else (one, many)
        said.append(f"{_ranks(ranks)} {many if ranks[1:] else one} {spot.words}")
    return said


def _ranks(ranks: Sequence[int]) -> str:
    """As in "rank 0 and rank 2", or "ranks 0-5, 7"."""
    if len(ranks) <= 3:
        *others, last = (f"rank {rank}" for rank in sorted(ranks))
        return f"{', '.join(others)} and {last}" if others else last
    runs = groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    spans = ([rank for _, rank in run] for _, run in runs)
    return "ranks " + ", ".join(f"{s[0]}-{s[-1]}" if s[1:] else str(s[0]) for s in spans)
