"""A graph pass that takes one activation's derivative for another's. The loss is still right."""

import pytest
import torch
from torch.fx import Graph

aten = torch.ops.aten


@pytest.fixture
def pass_swaps_activation(monkeypatch):
    eliminate_dead_code = Graph.eliminate_dead_code

    def eliminate_and_swap(graph, *args, **kwargs):
        for node in graph.nodes:
            if node.target is aten.silu_backward.default:
                node.target = aten.gelu_backward.default
        return eliminate_dead_code(graph, *args, **kwargs)

    monkeypatch.setattr(Graph, "eliminate_dead_code", eliminate_and_swap)
