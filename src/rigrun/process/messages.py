"""What the agent and its pytest processes say. `rigrun.agent` writes these as plain JSON."""

import msgspec

from rigrun.base import text
from rigrun.model.case import Outcome, Phase, Test


class _Message(
    msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower, forbid_unknown_fields=True
):
    """One line from an agent. Its `kind` key is the name of its class, in lower case.

    The agent writes plain dicts, so a field that it misspells must not be dropped in silence.
    """


class Stray(msgspec.Struct, frozen=True):
    """A process that was left running, and that the agent killed."""

    pid: int
    command: str
    test: str

    def __str__(self) -> str:
        command = " ".join(text.head(self.command, 120).split())
        return f"pid {self.pid} ({command})" + (f" from {self.test}" if self.test else "")


# From the agent.


class Pulse(_Message, frozen=True):
    """The agent is still running."""


class Swept(_Message, frozen=True):
    """The agent has ended all that it started."""

    strays: tuple[Stray, ...]
    kills: int
    """How many processes the kernel killed for lack of memory while the agent ran."""


class Exit(_Message, frozen=True):
    """A process has ended."""

    status: int
    strays: tuple[Stray, ...] = ()
    error: str = ""
    """Why it never started."""
    out_of_memory: bool = False
    """The kernel killed it, or the child whose death it passes on, for lack of memory."""


# From a pytest process.


class Alive(_Message, frozen=True):
    """Collection is making progress, or a fork has started."""


class Collecting(_Message, frozen=True):
    """The file that is being collected, or none between files."""

    path: str = ""
    test: Test | None = None


class ForkRisk(_Message, frozen=True):
    """A collector is about to do what may rule out forking, and awaits an order."""

    clean: bool
    """Whether other collectors could go on from a copy of it, as it is now."""
    started: bool
    """Whether the hooks of the session's start have run."""
    objection: str
    """Why it certainly cannot be forked afterwards, if so."""
    variable: str
    """The environment variable that it is about to read, if that is the risk."""
    reads: tuple[str, ...]
    """As in `Collected`, so far."""


class Opened(_Message, frozen=True):
    """The session has started, and is about to collect."""

    workers: int = 0
    """How many the suite asks xdist for. If any, the session is xdist's controller."""
    automatic: bool = False
    """`-n auto` has left that number to rigrun."""
    inputs: tuple[str, ...] = ()
    """For each worker's number, its `workerinput`, which only pytest processes unpack."""
    sets_up_once: str = ""
    """As in `Collected`, of the first conftests."""
    serial: str = ""
    """As in `Listed`."""
    header: tuple[int, int] = (0, 0)
    """Where pytest's header is in the log."""


class Collected(_Message, frozen=True):
    """Collection is over, and the process awaits orders."""

    objection: str
    """Why the process must not be forked, if so."""
    reads: tuple[str, ...]
    """The variables that differ between workers, and that collection has read."""
    sizes: dict[str, int] = {}
    """How many tests each file has."""
    failed: frozenset[str] = frozenset()
    """The files that could not be imported."""
    needs_tests: str = ""
    """A hook of the session's that reads what tests may change."""
    sets_up_once: str = ""
    """A hook that sets something up, and does not expect workers."""
    has_hooks: bool = False
    """The project has hooks for the session's start, results or end."""
    brief: bool = False
    """No plugin listens, and pytest itself needs only the reports that it counts."""
    output: tuple[int, int] = (0, 0)
    """Where pytest's report of the collection is in the log."""
    jax: bool = False
    """JAX has been imported."""


class Page(_Message, frozen=True):
    """Some of the collected tests."""

    tests: list[Test]


class Want(_Message, frozen=True):
    """A worker asks for its next tests."""

    idle: bool
    """False while a test is still being torn down."""


class Start(_Message, frozen=True):
    """A worker begins a test, whose output starts at `offset` in the worker's log."""

    test: str
    offset: int


class SharedTeardown(_Message, frozen=True):
    """The teardown of a fixture that outlives one test begins, or is over."""

    running: bool


class Result(_Message, frozen=True):
    """What became of a test in one process."""

    test: str
    outcome: Outcome
    message: str = ""
    details: tuple[str, ...] = ()
    seconds: float = 0
    failed_at: float = 0
    reruns: list[tuple[str, str]] = []
    """The message and the traceback of each attempt that pytest-rerunfailures ran again."""
    properties: dict[str, str] = {}
    file: str = ""
    line: int = 0
    output: tuple[int, int] | None = None
    """Where the test's output starts and ends in the log."""
    final: bool = True
    """False for early notice of a failure or a skip, before teardown."""
    spent: bool = False
    """The process can run no more tests."""
    leaks: bool = False
    """The process has grown so much that it should be replaced."""
    phase: Phase = ""
    out_of_host_memory: bool = False
    device_fault: bool = False
    xfail: bool = False
    attributes: dict[str, str] = {}
    events: str = ""
    """pytest's own reports and warnings, packed for the session. Empty if they miss a fault."""
    pid: int = 0
    device_mib: int = 0
    host_mib: int = 0
    """These two are the most that the test took, as far as its process can tell."""
    stop: str = ""
    """Why no more tests are to start, in any worker."""


class Uncollected(msgspec.Struct, frozen=True):
    """A file that failed or skipped as a whole."""

    test: Test
    result: Result


class Listed(_Message, frozen=True):
    """Ends the pages, with the suite's own pytest options that the supervisor must honour."""

    count: int
    """How many tests the pages must have held."""
    uncollected: list[Uncollected]
    root: str
    deselected: int = 0
    maxfail: int = 0
    workers: int = 0
    dist: str = "no"
    junit: str = ""
    junit_name: str = ""
    junit_passing_output: bool = False
    seeds: tuple[str, ...] = ()
    """Arguments that repeat the seeds which rigrun chose."""
    serial: str = ""
    """Why the tests must run one at a time, in order."""
    events: str = ""
    """The collection's reports and warnings, for a session that has not collected."""


class Leaving(_Message, frozen=True):
    """A worker has run its last test."""

    tuning_seconds: float = 0


# From a pytest process, at any time.


class Stop(_Message, frozen=True):
    """A hook in the session has asked for the run to end."""

    why: str


class Property(_Message, frozen=True):
    """For the `<testsuite>` of a JUnit file."""

    name: str
    value: str


class Done(_Message, frozen=True):
    """A worker has run its closing hooks."""

    worker: int
    output: str
    """Its `workeroutput`, packed."""


class PluginStateGrew(_Message, frozen=True):
    """A plugin has gathered something in a worker, of which the session does not hear."""

    plugin: str


class Counted(_Message, frozen=True):
    """A hook or a fixture has had pytest count a failure, for a test that did not fail."""

    test: str


RunMessage = Stop | Property | Done | PluginStateGrew | Counted

Message = (
    Pulse
    | Swept
    | Exit
    | Alive
    | Collecting
    | ForkRisk
    | Opened
    | Collected
    | Page
    | Listed
    | Want
    | Start
    | SharedTeardown
    | Result
    | Leaving
    | RunMessage
)

decode = msgspec.json.Decoder(Message).decode
