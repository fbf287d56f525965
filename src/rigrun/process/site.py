"""Where a run's processes start: on this machine, or in a container on it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rigrun import agent
from rigrun.devices.leases import Lease

AGENT = Path(agent.__file__).with_name("__main__.py")


@dataclass(frozen=True)
class Site:
    """A container must mount `AGENT`'s folder, the suites and the output at the host's paths."""

    prefix: tuple[str, ...] = ()
    """What runs a command there, such as `docker exec -i NAME`."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    """What set-up changed in the environment. None removes a variable."""
    python: str | None = None
    """The interpreter there, if set-up or the container has settled it."""
    lease: Lease | None = None
    """Devices that are already held, spelt as processes there see them."""

    def client_env(self) -> dict[str, str]:
        """The environment for `prefix`. On the host that is the site's own."""
        changed = {**os.environ, **({} if self.prefix else self.env)}
        return {name: value for name, value in changed.items() if value is not None}
