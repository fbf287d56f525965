"""The process group of a test marked ``ranks(n)``.

A suite's conftest.py imports the ``world`` fixture from here.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import pytest
import torch
import torch.distributed as dist

from common.device import DEVICE, ON_CPU

T = TypeVar("T")

# Long enough for one rank to wait while another compiles.
PATIENCE = timedelta(minutes=5)


@dataclass(frozen=True)
class World:
    """One rank's view of the default process group."""

    rank: int
    size: int
    device: torch.device
    backend: str

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values = [value] * self.size
        dist.all_gather_object(values, value)
        return values

    def shared(self, tmp_path: Path) -> Path:
        """A folder that all ranks agree on: each has a ``tmp_path`` of its own."""
        return self.gather(tmp_path)[0]

    def skip_if_gloo_lacks(self, operation: str) -> None:
        """Skip where gloo, which ranks that share a device must use, takes only CPU tensors.

        Call it before the first collective, so that no rank is left waiting for another.
        """
        if self.backend == "gloo" and not ON_CPU:
            pytest.skip(f"ranks share a device over gloo, which has no {operation} for its tensors")


@pytest.fixture(scope="session")
def world() -> Iterator[World]:
    """Join the other ranks.

    The group lasts for the session because DTensor caches layouts together with their mesh: after
    a new rendezvous, a cached layout would still name the groups of the old one.
    """
    if "RANK" not in os.environ:
        pytest.fail("this test needs ranks: mark it ranks(n) and start it with rigrun or torchrun")
    backend = os.environ.get("RIGRUN_BACKEND", "gloo")
    device = _claim_device()
    dist.init_process_group(backend, timeout=PATIENCE)
    if backend == "gloo":
        # A rank whose test skips at once would close its sockets while another still connects.
        dist.barrier()
    yield World(dist.get_rank(), dist.get_world_size(), device, backend)
    dist.destroy_process_group()


def _claim_device() -> torch.device:
    if ON_CPU:
        return torch.device("cpu")
    module = torch.get_device_module(DEVICE)
    index = int(os.environ["LOCAL_RANK"]) % module.device_count()
    module.set_device(index)
    # DeviceMesh picks a device by itself unless the runtime is already up.
    module.init()
    return torch.device(DEVICE, index)
