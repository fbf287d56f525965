"""An attention kernel that maps query heads to key heads 0 1 0 1 instead of 0 0 1 1."""

import pytest
import torch.nn.functional as F


@pytest.fixture
def gqa_heads_are_interleaved(monkeypatch):
    attend = F.scaled_dot_product_attention

    def interleave(query, key, value, **options):
        tiles = (1, query.size(1) // key.size(1), 1, 1)
        return attend(query, key.repeat(tiles), value.repeat(tiles), **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", interleave)
