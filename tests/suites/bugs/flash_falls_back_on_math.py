"""A torch that gets the right answer from the math back end, whichever one was asked for."""

import pytest
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


@pytest.fixture
def flash_falls_back_on_math(monkeypatch):
    attend = F.scaled_dot_product_attention

    def fall_back(*tensors, **options):
        with sdpa_kernel(SDPBackend.MATH):
            return attend(*tensors, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", fall_back)
