"""What happens in a run. The journal stores these, and every report is made from them."""

from collections.abc import Callable

from rigrun.config.matrix import labelled
from rigrun.model.case import Case, Demand, Excuse
from rigrun.model.event import BaseEvent
from rigrun.model.problem import Problem
from rigrun.model.span import Span

RUN_FORMAT = 2
"""The version of a journal, and of the same records in junit.xml. Other files have their own."""


class Header(BaseEvent, frozen=True, omit_defaults=False):
    """Opens a journal. What could not be found out, or another tool's report lacks, is empty."""

    cell: str
    format: int = RUN_FORMAT
    run: str = ""
    """Unique, so that a report which is found twice is counted once."""
    suite: str = ""
    device: str = ""
    automatic: bool = False
    model: str = ""
    devices: tuple[str, ...] = ()
    """Those that the run could choose from."""
    device_count: int = 0
    """How many of them one job sees."""
    python: str = ""
    interpreter: str = ""
    torch: str = ""
    abi: int | None = None
    axes: dict[str, str] = {}
    """The cell's combination of its suite's `matrix`."""
    shard: tuple[int, int] | None = None
    min_tests: int = 0
    allow_empty: bool = False
    max_skipped: int | None = None
    runner: str = ""
    command: tuple[str, ...] = ()
    """Runs this cell again, from `cwd`."""
    cwd: str = ""
    host: str = ""
    started: float = 0
    root: bool = False
    """The journal is that of a flow of several cells, each of which has a journal of its own."""
    flow: str = ""
    """The `run` of the flow that this cell is part of."""

    @property
    def label(self) -> str:
        """Its suite's name, and its combination if it has one."""
        return labelled(self.suite, self.axes)


class Origin(BaseEvent, frozen=True):
    """Digests of what must stay the same for `--resume` to go on with the run."""

    revision: str
    environment: str
    request: str


class Requested(BaseEvent, frozen=True):
    """What `rigrun explain` needs in order to make the cell again, here or in another checkout."""

    flags: tuple[str, ...]
    """As the user gave them, less those that a failure cannot depend on."""
    suite: str = ""
    """Empty for what plain pytest would run."""
    managed: bool = False
    """Whether it was to have a managed environment, whichever Python was active."""
    root: str = ""
    """The folder of the configuration."""
    pipeline: str = ""
    trigger: dict[str, str] = {}
    """The values of its pipeline's placeholders `pr`, `commit` and `branch`."""


class Selected(BaseEvent, frozen=True):
    """The tests that must each get a verdict."""

    tests: list[tuple[str, str, str]] = []
    """Each one's id, classname and name."""
    excluded: int = 0
    digest: str = ""
    """Of the division into shards."""
    partial: bool = False
    """Whether only one test, or the last failures, were asked for."""
    root: str = ""
    """The folder that the tests' files are relative to."""
    junit: str = ""
    """Where the suite's own `--junitxml` wants a report."""
    elsewhere: int = 0
    """How many tests went to other shards."""
    deselected: int = 0
    """How many pytest itself left out, as for `-k` or `-m`."""


class Began(BaseEvent, frozen=True):
    """For live progress. Not stored."""

    worker: int
    test: str


class Attempted(BaseEvent, frozen=True):
    """A run of a test that is not its verdict, such as one that was followed by a retry."""

    case: Case


class Note(BaseEvent, frozen=True):
    """Something that the reader should know, and that fails nothing."""

    text: str
    minor: bool = False
    """Shown as it happens, but not again beside the verdict."""


class Printed(BaseEvent, frozen=True):
    """The runner's own words, such as pytest's header, or its warnings and plugins' summaries."""

    text: str


class Described(BaseEvent, frozen=True):
    """What the suite says of its run. Each of these events adds to the ones before."""

    suite_name: str = ""
    """For the file that `--junitxml` names."""
    properties: tuple[tuple[str, str], ...] = ()
    """From `record_testsuite_property`."""
    args: tuple[str, ...] = ()
    """What the runner must be given to run alike again, such as a seed."""
    passing_output: bool = False
    """Whether JUnit files are to hold the output of tests that did not fail."""
    hash_seed: str = ""
    """The tests' PYTHONHASHSEED."""


class Observed(BaseEvent, frozen=True):
    """What the history is to keep, apart from the cases. None leaves it as it is."""

    forks: bool | None = None
    """Whether workers could be forked from a collecting process, or from a copy of one."""
    reads: tuple[str, ...] | None = None
    """The variables that differ between workers, and that collection read."""
    device_mib: int | None = None
    host_mib: int | None = None
    """These two are the most that a test took, of those too small to have a demand of their own."""
    demands: dict[str, Demand] | None = None
    """By test. An empty one ends what was known of that test."""
    tuning_seconds: float | None = None
    """What Triton's autotuner took in all workers together. The history does not keep it."""
    share: int | None = None
    """How many workers to a device kept it busy, if that was fewer than there was room for."""


class Marked(BaseEvent, frozen=True):
    """What the shared history says of tests that have failed, by their ids."""

    marks: dict[str, tuple[str, ...]]


class Planned(BaseEvent, frozen=True):
    """The suites that a flow must each run."""

    suites: tuple[str, ...]


class Finished(BaseEvent, frozen=True):
    """A flow has run one of its suites."""

    suite: str
    runs: tuple[str, ...]
    """The ids of the runs that hold the results."""


class Abandoned(BaseEvent, frozen=True):
    """A flow will not run the suites that have not finished."""

    why: Problem


class Skipped(BaseEvent, frozen=True):
    """A rule says that the flow is to run nothing."""


class Merged(BaseEvent, frozen=True):
    """A flow has merged these runs of its shards, which a later gate is therefore to pass over."""

    runs: tuple[str, ...]


class Wrote(BaseEvent, frozen=True):
    """A file that the next run into this folder may delete."""

    path: str


class Linked(BaseEvent, frozen=True):
    """A file about the run as a whole, such as rigrun's own log, to which the report links."""

    path: str
    """Relative to the run's folder."""


class Ended(BaseEvent, frozen=True):
    """Closes a journal, with what the gate took from files that a later gate may lack."""

    seconds: float
    excuses: dict[int, Excuse] = {}
    """By the case's place among the journal's cases."""
    regressions: tuple[str, ...] = ()


Event = (
    Header
    | Origin
    | Requested
    | Selected
    | Began
    | Case
    | Attempted
    | Span
    | Note
    | Printed
    | Described
    | Problem
    | Observed
    | Marked
    | Wrote
    | Linked
    | Planned
    | Finished
    | Abandoned
    | Skipped
    | Merged
    | Ended
)

Emit = Callable[[Event], None]
