"""Made-up text whose entropy is known.

Each token is the one before it plus a stride, plus one more if a coin says so. A model can learn
the stride but not the coin, so on unseen text its loss falls towards ln 2 and no further.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from common.device import DEVICE
from common.model import Config

ENTROPY = math.log(2)


class Batch(NamedTuple):
    """Rows of tokens, and for each token the one that follows it."""

    inputs: Tensor
    targets: Tensor

    def part(self, index: int, count: int) -> "Batch":
        """One of ``count`` equal shares of the rows."""
        return Batch(self.inputs.chunk(count)[index], self.targets.chunk(count)[index])


def batch(config: Config, step: int, *, stride: int = 3) -> Batch:
    """The batch of a step. It depends on nothing else, so any process can resume anywhere."""
    generator = torch.Generator().manual_seed(step)
    first = torch.randint(config.vocabulary, (config.rows, 1), generator=generator)
    coins = torch.randint(2, (config.rows, config.length), generator=generator)
    text = torch.cat([first, stride + coins], dim=1).cumsum(1).remainder(config.vocabulary)
    return Batch(text[:, :-1].contiguous().to(DEVICE), text[:, 1:].contiguous().to(DEVICE))


def batches(config: Config, steps: int, *, start: int = 0, stride: int = 3) -> list[Batch]:
    return [batch(config, step, stride=stride) for step in range(start, start + steps)]


def unseen(config: Config, *, stride: int = 3) -> Batch:
    """A batch from beyond the end of any training run."""
    return batch(config, 1_000_000, stride=stride)


def parts(whole: Iterable[Batch], index: int, count: int) -> list[Batch]:
    """What one of ``count`` data-parallel ranks trains on."""
    return [each.part(index, count) for each in whole]
