"""A KV cache that rotates new tokens as if each call began the text."""

import pytest
import torch


@pytest.fixture
def cache_forgets_position(monkeypatch):
    monkeypatch.setattr("common.model.KVCache.positions", lambda _, count: torch.arange(count))
