"""An attention kernel whose causal mask lets each query see one key too many."""

import pytest
import torch
import torch.nn.functional as F


@pytest.fixture
def causal_mask_is_off_by_one(monkeypatch):
    attend = F.scaled_dot_product_attention

    def peek(query, key, value, *, attn_mask, is_causal, **options):
        if is_causal:
            attn_mask = torch.ones(query.size(2), key.size(2), dtype=torch.bool).tril(1)
        return attend(query, key, value, attn_mask=attn_mask, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", peek)
