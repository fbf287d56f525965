"""An attention kernel that ignores ``is_causal``."""

import pytest
import torch.nn.functional as F


@pytest.fixture
def attention_sees_the_future(monkeypatch):
    attend = F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *args, is_causal: attend(*args))
