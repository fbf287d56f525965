"""`--slurm`: run the same command in an array of cluster jobs, a shard to a job, as one flow."""

import os
import shlex
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import console, deadlines, files, secrets, text
from rigrun.base.errors import RigrunError, UsageError
from rigrun.cluster import CLUSTER
from rigrun.cluster.protocol import Order, Task
from rigrun.config.devices import device_kinds
from rigrun.config.flags import RunFlags, spell
from rigrun.config.schema import Config, Suite
from rigrun.devices.masking import unmasked
from rigrun.devices.vendors import all_masks
from rigrun.gate import shards
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.model.events import Linked, Merged
from rigrun.model.problem import Problem, decisive
from rigrun.model.run import Run
from rigrun.report import github, markup, terminal
from rigrun.results import durations, explained
from rigrun.run import shard_reports
from rigrun.run.cell import update_baseline
from rigrun.run.flow import Flow
from rigrun.schedule.jobs import needs_of

_OWN_FLAGS = ("suites", "slurm", "shards", "shard", "out", "dry_run", "update_baseline")
# These describe the submitting machine, or are where it alone should report.
_LEFT_BEHIND = ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "BUILDKITE")


@dataclass(frozen=True)
class Submission:
    """A command that every job of an array runs again, with a `--shard` and `--out` of its own."""

    config: Config
    name: str
    suites: Sequence[Suite]
    """With the flags applied."""
    flags: RunFlags
    command: Sequence[str]
    """What the user ran, up to its flags. The first word is `rigrun` or `nox`."""
    env: Mapping[str, str] = field(default_factory=dict)

    def order(self, folder: Path) -> Order:
        count = self.flags.shards or self.config.slurm.shards
        return Order(
            config=self.config,
            name=self.name,
            count=count,
            nodes=max(suite.nodes for suite in self.suites),
            gpus=self._gpus(),
            folder=folder,
            script=self._script(folder, count),
            resumes=self.flags.resume,
        )

    def describe(self, out: Path) -> None:
        order = self.order(out / CLUSTER.NAME.lower() / "ID")
        console.say(f"{self.name}: {text.plural(order.count, 'shard')} on {CLUSTER.NAME}")
        console.say(f"  {shlex.join(CLUSTER.command(order))} SCRIPT")
        console.quote(order.script)
        console.say(f"  out      {out}")

    def _gpus(self) -> int:
        """What each node must have."""
        if vague := [suite.name for suite in self.suites if not suite.device]:
            raise UsageError(
                f"--slurm: suite {vague[0]} names no device, so a node without a GPU would pass"
                f" on its CPU; add --device with one of {', '.join(device_kinds())}"
            )
        if not (suites := [suite for suite in self.suites if suite.device != "cpu"]):
            return 0
        if loose := [suite.name for suite in suites if not suite.inherit_mask]:
            raise UsageError(
                f"--slurm: suite {loose[0]} would use other jobs' devices; remove its inherit_mask"
            )
        if self.config.slurm.gpus:
            return self.config.slurm.gpus
        if greedy := [suite.name for suite in suites if suite.device_count == "all"]:
            raise UsageError(f"suite {greedy[0]} uses all devices; set slurm.gpus to say how many")
        return max(needs_of(suite, available=1).devices for suite in suites)

    def _script(self, folder: Path, count: int) -> str:
        """`exec`, so that the cluster's signals reach rigrun and the job's status is rigrun's."""
        index = f'"${CLUSTER.INDEX_VARIABLE}"'
        flags = spell(self.flags, without=_OWN_FLAGS)
        words = shlex.join([*_program(self.command[0]), *self.command[1:], *flags])
        own = f"--shard {index}/{count} --out {shlex.quote(f'{folder}/shard-')}{index}"
        args = f" -- {shlex.join(self.flags.args)}" if self.flags.args else ""
        place = f"cd {shlex.quote(str(Path.cwd()))} || exit 3"
        return f"#!/bin/sh\n{place}\nexec {words} {own}{args}\n"


def _program(name: str) -> list[str]:
    """The script if there is one, since `-m` lets the project's files shadow other modules."""
    script = Path(sys.executable).with_name(name)
    return [str(script)] if script.is_file() else [sys.executable, "-m", name]


def run(submission: Submission, flow: Flow) -> None:
    """Submit and wait. The flow gets each suite, its shards joined, and any other problem."""
    # In a folder of its own, no earlier or orphaned job can be taken for one of these.
    folder = flow.folder / CLUSTER.NAME.lower() / uuid.uuid4().hex[:12]
    with files.writing(folder):
        shard_reports.remove_earlier(folder.parent)
    order = submission.order(folder)
    # These are read now, since a wrong file should not cost a wait in the queue.
    policies = {suite.label: Policy.of(submission.config, suite) for suite in submission.suites}
    durations.read(submission.flags.durations_file, "")
    with files.writing(folder):
        folder.mkdir(parents=True)

    env = unmasked({*all_masks(), *_LEFT_BEHIND})
    tasks: Mapping[int, Task] = {}
    stopped: BaseException | None = None
    submitted = time.time()
    try:
        with CLUSTER.submit(order, {**env, **submission.env}) as array:
            tasks, count = array.tasks, text.plural(order.count, "shard")
            console.say(f"{submission.name}: job {array.id}, {count}, in {folder}", "bold")
            array.follow()
            shard_reports.await_reports(folder, tasks)
    except (RigrunError, deadlines.Stopped) as error:
        stopped = error
    with deadlines.cleaning_up():
        found = shard_reports.read(folder, tasks, submitted, given_up=bool(stopped))
        if isinstance(stopped, deadlines.OutOfTime):
            flow.journal.blame(flow.overrun(found.cells))
        elif stopped:
            flow.journal.blame(Problem.of(stopped))
        _merge(submission, flow, found, policies)
        # A pipeline's jobs may each have explained their own failures.
        if causes := [each for n in tasks for each in explained.read(folder / f"shard-{n}")]:
            explained.write(causes, flow.folder)
            github.summarise(markup.explanation_blocks(causes))
            terminal.show_explanations(causes)


def _merge(
    submission: Submission, flow: Flow, found: shard_reports.Found, policies: Mapping[str, Policy]
) -> None:
    journal = flow.journal
    # That the cluster or this process stopped a job does not make the whole run a cancelled one.
    stop = decisive(journal.assembly.problems) or Problem("")

    def as_seen_here(problems: Sequence[Problem]) -> list[Problem]:
        return [stop.causing(p.text) if p.kind == "cancelled" else p for p in problems]

    within_the_flow = partial(os.path.relpath, start=flow.folder)
    for problem in as_seen_here(found.problems):
        journal.blame(problem.with_logs(within_the_flow))
    for path in found.linked:
        journal.write(Linked(within_the_flow(path)))
    journal.write(Merged(found.ids))
    for span in found.spans:
        journal.write(replace(span, log=span.log and within_the_flow(span.log)))
    cause = decisive(journal.assembly.problems)
    cells = [replace(run, problems=as_seen_here(run.problems)) for run in found.cells]
    joined = shards.join(cells, cause)

    for suite in submission.suites:
        parts = []
        for run in (run for run in joined if run.header.label == secrets.mask(suite.label)):
            whole: Run = replace(
                run, header=replace(run.header, run=uuid.uuid4().hex), replaces=found.ids
            )
            policy = policies[suite.label]
            if submission.flags.update_baseline and not cause:
                policy, note = update_baseline(submission.config, suite, policy, whole)
                whole = replace(whole, notes=[*whole.notes, note])
            parts.append(judge(whole, policy))
        if parts:
            flow.add(suite.label, parts)
