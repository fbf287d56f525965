"""DDP that drops the reduction of its last bucket, so each rank keeps its own gradients there."""

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel


def reduce_all_but_the_last(group, bucket):
    if not bucket.is_last():
        return allreduce_hook(group, bucket)
    untouched = torch.futures.Future()
    untouched.set_result(bucket.buffer())
    return untouched


@pytest.fixture
def last_bucket_is_not_reduced(monkeypatch):
    construct = DistributedDataParallel.__init__

    def construct_with_hook(self, *args, **kwargs):
        construct(self, *args, **kwargs)
        self.register_comm_hook(self.process_group, reduce_all_but_the_last)

    monkeypatch.setattr(DistributedDataParallel, "__init__", construct_with_hook)
