"""The keys of a pipeline's `container` table. docs/containers.md describes each."""

from typing import Literal

from rigrun.config.values import Record, Values, Words

EngineName = Literal["docker", "podman"]


class ContainerSpec(Record, frozen=True):
    """A pipeline's `container` table: the image that it runs in, and how that is started."""

    image: str = ""
    engine: EngineName | None = None
    python: str = "python3"
    entrypoint: bool | None = None
    user: str = "root"
    pull: Literal["missing", "always", "never"] = "missing"
    shm_size: str = "16g"
    ipc: str = ""
    network: str = ""
    runtime: str = ""
    privileged: bool = False
    ports: Words = ()
    ulimits: Values = {}
    mounts: Words = ()
    pass_env: Words = ()
    options: Words = ()

    def __post_init__(self) -> None:
        if any("=" in name for name in self.pass_env):
            raise ValueError("pass_env lists names; a value belongs in the pipeline's env")
