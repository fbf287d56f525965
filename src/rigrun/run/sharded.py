"""`--slurm`: run the same command in a job array, a shard to a job, and make one report."""

import math
import os
import shlex
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import cancel, console, files, text
from rigrun.base.errors import RigrunError, UsageError
from rigrun.cluster import slurm as slurm_array
from rigrun.config.flags import RunFlags, apply, options
from rigrun.config.schema import Config, Suite
from rigrun.devices.vendors import VENDORS
from rigrun.gate.judge import Policy, judge
from rigrun.gate.policy import Standard
from rigrun.gate.summary import Report, combine
from rigrun.model.events import Ended, Header, Problem
from rigrun.pipeline.plan import Plan
from rigrun.plan.cell import Request, output_root
from rigrun.plan.selection import read_durations
from rigrun.report import github, output, terminal
from rigrun.results import journal
from rigrun.results.journal import Journal
from rigrun.run import shard_reports as slurm_shards
from rigrun.schedule.jobs import needs_of

_OWN_FLAGS = ("suites", "slurm", "shards", "shard", "out", "dry_run", "update_baseline")
# These describe the submitting machine, or are where it alone should report.
_LEFT_BEHIND = (
    *(mask for vendor in VENDORS.values() for mask in vendor.MASKS),
    *("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"),
)


@dataclass(frozen=True)
class Submission:
    config: Config
    name: str
    suites: Sequence[Suite]
    """With the flags applied."""
    flags: RunFlags
    command: Sequence[str]
    """What the user ran, up to its flags. The first word is `rigrun` or `nox`."""
    out: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.flags.shards or self.config.slurm.shards

    def sbatch(self, folder: Path) -> list[str]:
        slurm, gpus = self.config.slurm, self._gpus()
        settings = {
            "job-name": f"rigrun-{self.name}"[:100],
            "array": f"1-{self.count}",
            "nodes": max(suite.nodes for suite in self.suites),
            "ntasks-per-node": 1,
            "cpus-per-task": slurm.cpus,
            "gres": gpus and f"{slurm.gres}:{gpus}",
            "partition": slurm.partition,
            "time": slurm.time and math.ceil(slurm.time / 60),
            "export": "ALL",
            "output": f"{str(folder).replace('%', '%%')}/shard-%a.log",
        }
        given = [f"--{name}={value}" for name, value in settings.items() if value]
        return ["sbatch", "--parsable", "--no-requeue", *given, *slurm.options]

    def _gpus(self) -> int:
        """What each node must have."""
        if vague := [suite.name for suite in self.suites if not suite.device]:
            raise UsageError(
                f"--slurm: suite {vague[0]} names no device, so a node without a GPU would pass"
                " on its CPU; add --device cuda, rocm, xpu or cpu"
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

    def script(self, folder: Path) -> str:
        """`exec`, so that Slurm's signals reach rigrun and the job's status is rigrun's."""
        index = '"$SLURM_ARRAY_TASK_ID"'
        words = shlex.join([*_program(self.command[0]), *self.command[1:], *_spell(self.flags)])
        own = f"--shard {index}/{self.count} --out {shlex.quote(f'{folder}/shard-')}{index}"
        args = f" -- {shlex.join(self.flags.args)}" if self.flags.args else ""
        place = f"cd {shlex.quote(str(Path.cwd()))} || exit 3"
        return f"#!/bin/sh\n{place}\nexec {words} {own}{args}\n"


def _program(name: str) -> list[str]:
    """The script if there is one, since `-m` lets the project's files shadow other modules."""
    script = Path(sys.executable).with_name(name)
    return [str(script)] if script.is_file() else [sys.executable, "-m", name]


def _spell(flags: RunFlags) -> Iterator[str]:
    for option in options(type(flags)):
        value = getattr(flags, option.name)
        if option.name not in _OWN_FLAGS and value is not None and value is not False:
            spelt = f"{value:f}" if isinstance(value, float) else value  # Durations have no 1e-05.
            yield option.flag if option.switch else f"{option.flag}={spelt}"


def run_suites(
    config: Config,
    suites: Sequence[Suite],
    flags: RunFlags,
    command: Sequence[str],
    *,
    several: bool = False,
) -> int:
    """What `run.run_suites` does on this machine."""
    suites = [apply(flags, suite) for suite in suites]
    name, out = ",".join(suite.name for suite in suites), output_root(flags)
    if len(suites) == 1:
        request = Request(config, suites[0], flags, several=several)
        name = request.name(suites[0].device, flags.python, flags.abi)
        out = request.folder(name)
    submission = Submission(config, name, suites, flags, command, out)
    if flags.dry_run:
        describe(submission)
        return 0
    header = Header("slurm", run=uuid.uuid4().hex, started=time.time())
    with Journal(out, header) as book:
        reports, problems = run(submission)
        with cancel.deferred():
            for problem in problems:
                book.write(problem)
            book.write(Ended(round(time.time() - header.started, 3)))
            own = journal.read(book.path)
            # As a run of their own, these reach junit.xml, and so whoever reads only that.
            report = combine(name, reports + [judge(own, Policy())] * bool(problems))
            report.summary.seconds = own.seconds
            terminal.show_failures(report)
            output.write(report, out)
            github.publish(report)
            terminal.show_verdict(report, out)
    return report.summary.exit_code


def of_pipeline(plan: Plan) -> Submission:
    """Each job sets up, tests and tears down. The upload is left to the submitter."""
    config, cause, devices = plan.config, plan.trigger, plan.pipeline.devices
    if isinstance(devices, int) and not config.slurm.gpus:
        config = replace(config, slurm=replace(config.slurm, gpus=devices))
    # The jobs must apply the rules as we did, and may not see the CI system's event file.
    env = {
        "RIGRUN_EVENT": cause.event,
        "RIGRUN_LABELS": ",".join(cause.labels),
        "RIGRUN_TITLE": cause.title,
        "RIGRUN_BASE": cause.base,
        "PR_ID": cause.pr,
        "COMMIT_ID": cause.commit,
        "BRANCH": cause.branch,
    }
    flags, command = replace(plan.flags, upload="none"), ("rigrun", plan.name)
    env = {name: value for name, value in env.items() if value}
    return Submission(config, plan.name, plan.suites, flags, command, plan.out, env)


def describe(submission: Submission) -> None:
    folder = submission.out / slurm_shards.FOLDER / "ID"
    sbatch = submission.sbatch(folder)
    console.say(f"{submission.name}: {text.plural(submission.count, 'shard')} on Slurm")
    console.say(f"  {shlex.join(sbatch)} SCRIPT")
    console.quote(submission.script(folder))
    console.say(f"  out      {submission.out}")


def run(submission: Submission) -> tuple[list[Report], list[Problem]]:
    """Submit and wait. Returns a report for each cell, and what went wrong outside the cells.

    The caller holds the output folder.
    """
    # In a folder of its own, no earlier or orphaned job can be taken for one of these.
    folder = submission.out / slurm_shards.FOLDER / uuid.uuid4().hex[:12]
    config, flags, count = submission.config, submission.flags, submission.count
    env = {name: value for name, value in os.environ.items() if name not in _LEFT_BEHIND}
    array, failure, rules = None, None, {}
    try:
        with files.writing(folder):
            slurm_shards.remove_earlier(folder.parent)
        sbatch, script = submission.sbatch(folder), submission.script(folder)
        for suite in submission.suites:  # A wrong file should not cost a wait in the queue.
            rules[suite.name] = Standard.of(config, suite)
            read_durations(flags.durations_file, suite.name)
        with files.writing(folder):
            folder.mkdir(parents=True)
        with slurm_array.submit(sbatch, script, count, {**env, **submission.env}) as array:
            shards = text.plural(count, "shard")
            console.say(f"{submission.name}: job {array.id}, {shards}, in {folder}", "bold")
            array.follow(config.slurm.queue_timeout)
            slurm_shards.await_reports(folder, array.tasks)
    except (RigrunError, cancel.Cancelled) as error:
        failure = Problem(str(error), error.exit_code)
    with cancel.deferred():
        runs, problems = slurm_shards.read(folder, array.tasks if array else {}, failure)
        if not problems and (absent := sorted(rules.keys() - {r.header.suite for r in runs})):
            problems.append(Problem(f"no shard reported on {text.sample(absent)}"))
        return slurm_shards.merge(runs, problems, rules, flags.update_baseline), problems
