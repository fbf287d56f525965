"""The run flags. This one table serves `rigrun`, `invoke` and the arguments of a nox session."""

import argparse
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar, get_type_hints

import msgspec

from rigrun.base.errors import UsageError
from rigrun.config.decode import INTERNAL, convert
from rigrun.config.devices import DEVICE_CHOICES, DeviceKind
from rigrun.config.load import anchor
from rigrun.config.schema import Suite, changed
from rigrun.config.values import (
    Abi,
    Caching,
    Count,
    DeviceCount,
    Download,
    Duration,
    Forking,
    Grouping,
    Isolation,
    Positive,
    PythonVersion,
    Record,
    Shard,
    Words,
    about,
)

R = TypeVar("R", bound=Record)

# Short flags that take no value may come first in the same word, as in `-xk`.
_NARROWING = re.compile(r"-[lqsvx]*[km]|--deselect|--ignore")
_COLLECT_ONLY = {"--collect-only", "--collectonly", "--co"}


class RunFlags(Record, frozen=True):
    """A flag that is given overrides the suite's key of the same name."""

    device: Annotated[
        DeviceKind | None,
        about(f"{DEVICE_CHOICES}. Default: the accelerator here, else cpu.", heading="Which cell"),
    ] = None
    python: Annotated[PythonVersion | None, about("The Python version, such as 3.11.", "3.X")] = (
        None
    )
    abi: Annotated[Abi | None, about("The C++ ABI that torch must have: 0 or 1.")] = None
    axis: Annotated[
        Words, about("Choose from the suite's matrix. May be repeated.", "NAME=VALUE")
    ] = ()
    interpreter: Annotated[
        str | None, about("The Python to test with. Installs nothing.", "PATH")
    ] = None
    torch: Annotated[
        str | None, about("The torch to install: a version, a wheel, an index or nightly.", "BUILD")
    ] = None
    torch_index: Annotated[str | None, about("The only index that torch may come from.", "URL")] = (
        None
    )

    only: Annotated[
        Words,
        about("Run only this test, or file. May be repeated.", "ID", heading="Which tests"),
    ] = ()
    last_failed: Annotated[bool, about("Run only the tests that failed last time.")] = False
    exclude: Annotated[
        str | None, about("A list of tests to leave out, or a skip_dict.", "FILE")
    ] = None
    resume: Annotated[bool, about("Go on with the unfinished run in the output folder.")] = False

    workers: Annotated[
        Positive | None,
        about("Workers in all. Default: suits the machine.", heading="Workers and devices"),
    ] = None
    device_count: Annotated[DeviceCount | None, about("Devices that one job sees: N or all.")] = (
        None
    )
    ranks: Annotated[Positive | None, about("Run each test on this many ranks at once.")] = None
    share_devices: Annotated[bool, about("Let ranks share a device, over gloo.")] = False
    isolate: Annotated[Isolation | None, about("A fresh worker for each: none, file, test.")] = None
    group: Annotated[Grouping | None, about("file keeps a file's tests together, in order.")] = None
    fork: Annotated[Forking | None, about("auto, or never: each worker collects anew.")] = None
    caches: Annotated[Caching | None, about("keep compiled kernels for later runs, or fresh.")] = (
        None
    )
    overlap: Annotated[bool, about("Run the cells at once, sharing devices and cores.")] = False

    timeout: Annotated[
        Duration | None, about("Limit for one test: 90, 90s, 50m or 2h.", heading="Limits")
    ] = None
    silence: Annotated[Duration | None, about("Limit for a test that prints nothing.")] = None
    suite_timeout: Annotated[Duration | None, about("Limit for a whole suite.")] = None
    wait: Annotated[Duration | None, about("How long to wait for leased devices.")] = None
    retries: Annotated[Count | None, about("Try a failed test again, in a fresh worker.")] = None
    repeat: Annotated[Positive | None, about("Run each test N times; give its failure rate.")] = (
        None
    )
    fail_fast: Annotated[bool, about("Start no further cell after one fails.")] = False

    known: Annotated[str | None, about("A file of known failures.", "FILE", heading="Verdict")] = (
        None
    )
    min_tests: Annotated[Count | None, about("Fail if fewer tests are executed.")] = None
    allow_empty: Annotated[bool, about("An empty selection is skipped, and exits 0.")] = False
    max_skipped: Annotated[Count | None, about("Fail if more tests are skipped.")] = None
    baseline: Annotated[str | None, about("The file of metric baselines.", "FILE")] = None
    update_baseline: Annotated[bool, about("Store this run's metrics as the baseline.")] = False

    shard: Annotated[
        Shard | None,
        about(
            "Run part I of N, written I/N and counted from 1.", "I/N", heading="Several machines"
        ),
    ] = None
    durations_file: Annotated[str | None, about("A durations.json to balance shards by.")] = None
    history: Annotated[
        str | None, about("A folder or bucket of history that machines share; or none.", "URL")
    ] = None
    history_read_only: Annotated[bool, about("Add nothing to it, as in a pull request.")] = False
    slurm: Annotated[bool, about("Run as a Slurm job array, and merge the reports.")] = False
    shards: Annotated[Positive | None, about("With --slurm: how many jobs share the tests.")] = None
    nodes: Annotated[Positive | None, about("Spread the ranks over this many Slurm nodes.")] = None

    out: Annotated[
        str | None, about("The folder for reports and logs.", "DIR", heading="Output")
    ] = None
    dry_run: Annotated[bool, about("Print the plan, and run nothing.")] = False
    list: Annotated[bool, about("Print the selected ids, one a line, and run nothing.")] = False

    args: Annotated[tuple[str, ...], INTERNAL] = ()
    """What follows `--`, for the test runner."""
    in_foreground: Annotated[bool, INTERNAL] = False
    """Set by `rigrun debug`."""
    download_python: Annotated[Download | None, INTERNAL] = None
    """Nox's setting of that name, in a session."""

    def __post_init__(self) -> None:
        if self.shards and not self.slurm:
            raise UsageError("--shards needs --slurm; to run one shard here, use --shard I/N")
        if self.shard and self.slurm:
            raise UsageError("--slurm gives each job its own --shard; use --shards N")


SEEN_BY_TESTS = (
    *("device_count", "ranks", "share_devices", "workers", "isolate", "group", "fork", "caches"),
    *("exclude", "timeout", "silence"),
)
"""The flags that a failure may depend on, beside those that choose the cell."""
_OF_THE_CELL = ("device", "python", "abi", "axis", "interpreter", "torch", "torch_index")
INCIDENTAL = {*RunFlags.__struct_fields__} - {*SEEN_BY_TESTS, *_OF_THE_CELL, "nodes", "wait"}
"""The flags that only select, repeat, judge or store, and so cannot cause a failure."""


class Option(NamedTuple):
    """One flag, as a command line parser needs it."""

    name: str
    help: str
    switch: bool
    repeated: bool
    type: Any
    value: str
    """What the help calls its value, if `about` was told."""
    heading: str | None
    """The group of flags that it starts, if any."""

    @property
    def flag(self) -> str:
        return f"--{self.name.rstrip('_').replace('_', '-')}"


@functools.cache
def options(kind: type[Record]) -> Sequence[Option]:
    """The flags of a record whose fields are annotated with `about`."""
    hints = get_type_hints(kind, include_extras=True)
    return [
        Option(
            field.name,
            meta.description,
            switch=field.default is False,
            repeated=field.default == (),
            type=field.type,
            value="".join(meta.examples or ()),
            heading=meta.title,
        )
        for field in msgspec.structs.fields(kind)
        if (meta := hints[field.name].__metadata__[-1]).description
    ]


def spell(flags: Record, without: Collection[str] = ()) -> Iterator[str]:
    """The command line that gives these flags."""
    for option in options(type(flags)):
        given = getattr(flags, option.name)
        for value in given if option.repeated else [given]:
            if option.name not in without and value is not None and value is not False:
                spelt = value
                if isinstance(value, float):  # Never 1e-05.
                    spelt = f"{value:f}".rstrip("0").removesuffix(".")
                yield option.flag if option.switch else f"{option.flag}={spelt}"


def parse(kind: type[R], given: Mapping[str, object]) -> R:
    """Check the text that a parser found for each flag, and give it its type."""
    values = {
        option.name: convert(value, option.type, option.flag, strict=False)
        for option in options(kind)
        if (value := given.get(option.name)) is not None
    }
    return kind(**values)


class _Parser(argparse.ArgumentParser):
    """Raises on a wrong flag, where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def split(arguments: Sequence[str], kind: type[R]) -> R:
    """Take the flags out of a session's arguments. After a `--`, all are the runner's."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _Parser(add_help=False, allow_abbrev=False)
    for option in options(kind):
        action = "store_true" if option.switch else "append" if option.repeated else "store"
        parser.add_argument(option.flag, action=action, dest=option.name)
    given, rest = parser.parse_known_args(arguments[:cut])
    flags = parse(kind, vars(given))
    return with_args(flags, (*rest, *arguments[cut + 1 :]))


def with_args(flags: R, args: Sequence[str]) -> R:
    """The flags with the runner's arguments, among which `--collect-only` stands for `--list`."""
    if isinstance(flags, RunFlags) and not _COLLECT_ONLY.isdisjoint(args):
        others = tuple(word for word in args if word not in _COLLECT_ONLY)
        return msgspec.structs.replace(flags, args=others, list=True)
    return msgspec.structs.replace(flags, args=tuple(args))


def apply(flags: RunFlags, suite: Suite) -> Suite:
    """The suite as the flags change it."""
    changes: dict[str, Any] = {
        name: value
        for name in RunFlags.__struct_fields__
        if name in Suite.__struct_fields__ and name != "torch"
        if (value := getattr(flags, name)) is not None and value is not False
    }
    if flags.exclude:
        changes["exclude"] = (*suite.exclude, flags.exclude)
    if flags.min_tests is None and suite.pytest is not None and narrows(flags.args):
        changes["min_tests"] = 0
    return anchor(changed(suite, **changes), Path.cwd())


def last_value(args: Sequence[str], *names: str) -> str:
    """What a runner's arguments last give an option, as `NAME=VALUE` or `NAME VALUE`. Else ""."""
    found = ""
    for word, following in itertools.pairwise([*args, ""]):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def narrows(args: Sequence[str]) -> bool:
    """Whether these pytest arguments ask for part of a suite, so that its minimum is moot."""
    return any(map(_NARROWING.match, args))
