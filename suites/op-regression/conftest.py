import pytest
import torch

from common.ranks import world

__all__ = ["world"]


@pytest.fixture(autouse=True)
def _seeded():
    # OpInfo draws its samples from the global generators.
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _true_float32():
    """Keep cuDNN from running float32 convolutions in TF32, which has float16's precision."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
