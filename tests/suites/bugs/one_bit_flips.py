"""Faulty memory: once, after the fourth optimizer step, the last bit of one weight flips."""

from itertools import count

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


@pytest.fixture
def one_bit_flips():
    steps = count(1)

    def flip(optimizer, args, kwargs):
        if next(steps) == 4:
            head = optimizer.param_groups[0]["params"][-1]
            head.detach().view(torch.int32)[0, 0] ^= 1

    with register_optimizer_step_post_hook(flip):
        yield
