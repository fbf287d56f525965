"""The shapes and masks that every back end is given."""

import enum
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from common.device import DEVICE, ON_CPU

LENGTH = 256 if ON_CPU else 1024
HEADS = 4 if ON_CPU else 8


class Feature(enum.Flag):
    """What a problem asks of a back end beyond plain attention."""

    NONE = 0
    CAUSAL = enum.auto()
    MASK = enum.auto()
    WINDOW = enum.auto()
    BIAS = enum.auto()
    BIAS_GRADIENT = enum.auto()
    GQA = enum.auto()
    UNEQUAL_HEAD_SIZES = enum.auto()
    WIDE_HEADS = enum.auto()


@dataclass(frozen=True)
class Problem:
    """The shapes, mask and bias of one call of attention."""

    name: str
    batch: int = 2
    heads: int = HEADS
    kv_heads: int = HEADS
    q_len: int = LENGTH
    kv_len: int = LENGTH
    qk_size: int = 64
    v_size: int = 64
    scale: float | None = None
    causal: bool = False
    window: int | None = None
    """How many earlier keys a query sees besides its own."""
    padded: bool = False
    documents: bool = False
    bias: Literal["fixed", "learned", "alibi"] | None = None

    @property
    def features(self) -> Feature:
        asked = {
            Feature.CAUSAL: self.causal,
            Feature.MASK: self.padded or self.documents,
            Feature.WINDOW: self.window is not None,
            Feature.BIAS: self.bias is not None,
            Feature.BIAS_GRADIENT: self.bias == "learned",
            Feature.GQA: self.kv_heads != self.heads,
            Feature.UNEQUAL_HEAD_SIZES: self.qk_size != self.v_size,
            Feature.WIDE_HEADS: self.qk_size > 128,
        }
        return Feature(sum(feature.value for feature, wanted in asked.items() if wanted))

    def visible(self, device: torch.device) -> Tensor:
        """Which keys each query sees, as booleans of shape (batch, 1, q_len, kv_len)."""
        row = torch.arange(self.batch, device=device).view(-1, 1, 1, 1)
        query = torch.arange(self.q_len, device=device).view(-1, 1)
        key = torch.arange(self.kv_len, device=device)
        seen = torch.ones(self.batch, 1, self.q_len, self.kv_len, dtype=torch.bool, device=device)
        if self.causal:
            seen &= key <= query
        if self.window is not None:
            seen &= key >= query - self.window
        # Odd boundaries, different in each row, so that none falls on the edge of a kernel's tile.
        if self.padded:
            seen &= key < self.kv_len // (row + 1) - 7
        if self.documents:
            size = self.kv_len // (row + 3) + 5
            seen &= key // size == query // size
        return seen

    def inputs(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """Query, key, value and any bias. Those with a gradient to check require one."""
        draw = Draw(dtype)
        tensors = {
            # Scores with a spread of 2 let a few keys dominate, as in a trained model. Flat
            # weights would average a misplaced key away.
            "query": draw(self.batch, self.heads, self.q_len, self.qk_size, std=2),
            "key": draw(self.batch, self.kv_heads, self.kv_len, self.qk_size),
            "value": draw(self.batch, self.kv_heads, self.kv_len, self.v_size),
        }
        if self.bias == "alibi":
            tensors["bias"] = self._alibi().to(DEVICE, dtype)
        elif self.bias is not None:
            bias = draw(1, self.heads, self.q_len, self.kv_len)
            tensors["bias"] = bias.requires_grad_(self.bias == "learned")
        return tensors

    def _alibi(self) -> Tensor:
        slopes = 2 ** (-8 * torch.arange(1, self.heads + 1) / self.heads)
        distance = (torch.arange(self.q_len).view(-1, 1) - torch.arange(self.kv_len)).abs()
        return -slopes.view(1, -1, 1, 1) * distance


class Draw:
    """Seeded normal tensors, drawn on the CPU so that every device gets the same numbers."""

    def __init__(self, dtype: torch.dtype, seed: int = 0) -> None:
        self._dtype = dtype
        self._generator = torch.Generator().manual_seed(seed)

    def __call__(self, *shape: int, std: float = 1) -> Tensor:
        values = torch.randn(shape, generator=self._generator) * std
        return values.to(DEVICE, self._dtype).requires_grad_()


FULL = Problem("full")
CAUSAL = Problem("causal", causal=True)
SLIDING_WINDOW = Problem("sliding_window", causal=True, window=LENGTH // 5)
CAUSAL_GQA = Problem("causal_gqa", causal=True, kv_heads=2)
ALIBI_GQA = Problem("alibi_gqa", causal=True, bias="alibi", kv_heads=2)

# The CPU's flash kernel takes keys 512 at a time, so only a longer row carries its softmax over.
_LONG = 640 if ON_CPU else 4096

MASKS = [
    FULL,
    CAUSAL,
    Problem("padding", padded=True),
    Problem("causal_padding", causal=True, padded=True),
    SLIDING_WINDOW,
    Problem("documents", documents=True),
    Problem("causal_documents", causal=True, documents=True),
]
PROBLEMS = [
    *MASKS,
    Problem("bias", bias="fixed"),
    Problem("learned_bias", bias="learned"),
    Problem("alibi", causal=True, bias="alibi"),
    Problem("gqa", kv_heads=2),
    CAUSAL_GQA,
    Problem("multi_query", causal=True, kv_heads=1),
    ALIBI_GQA,
    Problem("custom_scale", scale=0.1),
    Problem("cross", q_len=LENGTH // 4 + 3),
    Problem("one_query", q_len=1),
    Problem("odd_length", causal=True, q_len=LENGTH - 29, kv_len=LENGTH - 29),
    Problem("long", causal=True, batch=1, q_len=_LONG, kv_len=_LONG),
    Problem("head_128", causal=True, qk_size=128, v_size=128),
    Problem("head_256", causal=True, qk_size=256, v_size=256),
    Problem("qk_128_v_64", causal=True, qk_size=128, v_size=64),
]
