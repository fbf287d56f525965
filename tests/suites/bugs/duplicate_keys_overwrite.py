"""A scatter-add that lost its atomics: of the rows for one index, only one arrives."""

import pytest
import torch


@pytest.fixture
def duplicate_keys_overwrite(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "index_add_", torch.Tensor.index_copy_)
