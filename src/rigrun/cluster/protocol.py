"""What a flow asks of a batch system. Each is a module with the names that `Cluster` lists."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from rigrun.config.schema import Config
from rigrun.process.site import Nodes

State = Literal["queued", "running", "succeeded", "failed", "forgotten", "stopped"]
"""`forgotten` has ended, and nobody remembers how. `stopped` was ended by the cluster."""


@dataclass(frozen=True)
class Order:
    """An array of `count` jobs, numbered from 1. Job N's output goes to `folder/shard-N.log`."""

    config: Config
    name: str
    count: int
    nodes: int
    gpus: int
    """On each node."""
    folder: Path
    script: str
    resumes: bool
    """A job that is preempted may be queued again, since it goes on where it stopped."""


class Task(NamedTuple):
    """One job of an array."""

    state: State
    words: str
    """Its state as the cluster puts it."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def ran_to_its_end(self) -> bool:
        return self.state in ("succeeded", "failed", "forgotten")


class Array(Protocol):
    """Jobs that have been submitted."""

    id: str
    tasks: dict[int, Task]
    """By number, and kept up to date in place."""

    def follow(self) -> None:
        """Return once every task has ended."""


class Cluster(Protocol):
    """A batch system. To add one, write a module with these names, and name it in `CLUSTER`."""

    NAME: str
    INDEX_VARIABLE: str
    """Tells a job its number in the array."""

    def command(self, order: Order) -> list[str]:
        """What submits the order, when the path of its script is added."""

    def submit(self, order: Order, env: Mapping[str, str]) -> AbstractContextManager[Array]:
        """No job outlives the block, even if this process is killed."""

    def nodes(self, count: int) -> Nodes:
        """`count` nodes of the job that this process is in, this one included."""
