"""Dropout that draws from a generator of its own, which no seed reaches."""

import pytest
import torch
import torch.nn.functional as F


def dropout(x, p, training, inplace):
    generator = torch.Generator()
    generator.seed()
    return x * torch.empty_like(x).bernoulli_(1 - p, generator=generator) / (1 - p)


@pytest.fixture
def unseeded_dropout(monkeypatch):
    monkeypatch.setattr(F, "dropout", dropout)
