"""An attention kernel whose default scale is that of a head padded by eight channels."""

import pytest
import torch.nn.functional as F


@pytest.fixture
def default_scale_is_wrong(monkeypatch):
    attend = F.scaled_dot_product_attention

    def misscale(query, key, value, *, scale, **options):
        return attend(query, key, value, scale=scale or (query.size(-1) + 8) ** -0.5, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", misscale)
