"""Inject seeded faults into runs of rigrun, and check each round against an oracle."""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat

from chaos import oracle, plan
from chaos.cases import Violation
from chaos.play import play
from chaos.project import Project
from chaos.reports import Report

_PHASES = ("import", "setup", "call", "teardown")
_TARGETS = ("worker", "collector", "agent", "supervisor")
_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGSTOP")


@dataclass(frozen=True)
class Round:
    seed: int
    folder: Path
    fired: list[str]
    """The label of each fault that really fired. One that fired again on a retry counts once."""
    strikes: list[str]
    verdict: str
    stalled: bool
    violations: list[Violation]


def run_round(seed: int, without: Sequence[str], base: Path, keep: bool) -> Round:
    planned = plan.make(seed).without(without)
    project = Project(planned, base / str(seed), base / "cache")
    evidence = play(project)
    violations = oracle.judge(evidence)
    hits = evidence.ending.hits
    if violations or keep:
        notes = (project.command, planned, evidence.ending, violations)
        (project.path / "round.txt").write_text("\n\n".join(map(pformat, notes)) + "\n")
    else:
        shutil.rmtree(project.path)
    names = {entry.name for entry in evidence.record.of("fault")}
    strikes = [hit.strike.label for hit in hits]
    fired = [planned.faults[name].label for name in names] + strikes
    verdict = evidence.report.verdict if isinstance(evidence.report, Report) else "without a report"
    return Round(seed, project.path, fired, strikes, verdict, evidence.ending.stalled, violations)


def run_rounds(args: argparse.Namespace, base: Path) -> Iterator[Round]:
    """Rounds as they end, until enough faults have fired. Each runs in a process of the pool."""
    replay = args.round is not None
    chance = random.Random(args.seed)
    seeds = iter([args.round]) if replay else (chance.getrandbits(48) for _ in itertools.count())
    running: set[Future[Round]] = set()
    fired = 0
    with ProcessPoolExecutor(args.jobs) as pool:
        while True:
            wanted = args.jobs - len(running) if fired < args.faults else 0
            for seed in itertools.islice(seeds, wanted):
                running.add(pool.submit(run_round, seed, args.without, base, replay))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for result in (future.result() for future in done):
                yield result
                if result.violations and not result.fired:
                    seeds = iter(())  # rigrun runs nothing, so the count would never be reached.
                fired += len(result.fired)


def show_violations(result: Round) -> None:
    print(f"round {result.seed}, with {', '.join(result.strikes) or 'no signal from outside'}:")
    for rule, same in itertools.groupby(sorted(result.violations), lambda v: v.rule):
        first, *others = same
        print(f"  {rule}: {first.detail}" + (f" (and {len(others)} more)" if others else ""))
    print(f"  kept in {result.folder}; replay with --round {result.seed}", flush=True)


def show_table(fired: Counter[str], targets: Sequence[str], kinds: Sequence[str]) -> None:
    print(f"\n{'':18}" + "".join(f"{target:>11}" for target in targets))
    for kind in kinds:
        print(f"{kind:18}" + "".join(f"{fired[f'{t}:{kind}'] or '-':>11}" for t in targets))


def show_totals(rounds: Sequence[Round], seconds: float) -> None:
    fired = Counter(label for result in rounds for label in result.fired)
    show_table(fired, _PHASES, plan.KINDS)
    show_table(fired, _TARGETS, _SIGNALS)
    struck = sum(bool(result.strikes) for result in rounds)
    print(f"\n{fired.total()} faults in {len(rounds)} rounds and {seconds:.0f} s")
    print(f"rounds with a signal from outside: {struck}")
    print(f"rounds by verdict: {_tally(Counter(result.verdict for result in rounds))}")
    if stalled := sum(result.stalled for result in rounds):
        print(f"rounds in which the machine stalled, so that timeouts were excused: {stalled}")
    rules = Counter(rule for result in rounds for rule in {v.rule for v in result.violations})
    print(f"rounds with a violation, by rule: {_tally(rules)}" if rules else "no violation")


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.getrandbits(32), help="gives each round's seed")
    add("--faults", type=int, default=300, metavar="N", help="stop once N have fired (300)")
    add("--round", type=int, metavar="SEED", help="replay one round, and keep its folder")
    add("--jobs", type=int, default=4, metavar="N", help="rounds side by side (4)")
    add(
        "--without",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B",
        help="leave these faults out, as in segfault,teardown:sys.exit,agent:SIGSTOP",
    )
    args = parser.parse_args()
    if args.faults < 1 or args.jobs < 1:
        parser.error("--faults and --jobs must be at least 1")
    pairs = (*itertools.product(_PHASES, plan.KINDS), *itertools.product(_TARGETS, _SIGNALS))
    if unknown := set(args.without) - {*plan.KINDS, *map(":".join, pairs)}:
        parser.error(f"--without: no fault is called {min(unknown)}")
    return args


def main() -> int:
    args = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Rounds then clean up, as on Ctrl-C.
    base = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(
        f"seed {args.seed}" if args.round is None else f"round {args.round}, in {base}", flush=True
    )
    started = time.monotonic()
    rounds: list[Round] = []
    for result in run_rounds(args, base):
        rounds.append(result)
        if result.violations:
            show_violations(result)
        if len(rounds) % 25 == 0:
            print(f"{sum(len(r.fired) for r in rounds)} faults so far", flush=True)
    show_totals(rounds, time.monotonic() - started)
    shutil.rmtree(base / "cache", ignore_errors=True)
    if not any(base.iterdir()):
        base.rmdir()
    return int(any(result.violations for result in rounds))


if __name__ == "__main__":
    sys.exit(main())
