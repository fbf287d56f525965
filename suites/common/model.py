"""A small Llama: rotary positions, grouped-query attention, and SwiGLU or a mixture of experts."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from common.device import DEVICE, ON_CPU

ROTARY_BASE = 10_000.0
NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Config:
    """The size of a model and of the batches that it is trained on."""

    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    rows: int
    length: int
    layers: int = 2
    experts: int = 0
    top_k: int = 2
    dropout: float = 0.0
    dtype: torch.dtype = torch.float32

    @property
    def head_size(self) -> int:
        return self.width // self.heads


DENSE = (
    Config(vocabulary=64, width=32, hidden=64, heads=4, kv_heads=2, rows=8, length=16)
    if ON_CPU
    else Config(vocabulary=256, width=256, hidden=512, heads=8, kv_heads=4, rows=8, length=128)
)
MOE = replace(DENSE, experts=4)

MOE64 = replace(MOE, dtype=torch.float64)
"""For comparing runs that round differently: in float32 a near tie picks different experts."""


class KVCache:
    """The keys and values that one layer has seen so far."""

    def __init__(self, config: Config, rows: int) -> None:
        shape = (rows, config.kv_heads, config.length, config.head_size)
        self.keys = torch.zeros(shape, dtype=config.dtype, device=DEVICE)
        self.values = torch.zeros_like(self.keys)
        self.length = 0

    def positions(self, count: int) -> Tensor:
        """Where the next ``count`` tokens stand in the text."""
        return torch.arange(self.length, self.length + count, device=DEVICE)

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + keys.shape[2]
        self.keys[:, :, start : self.length] = keys
        self.values[:, :, start : self.length] = values
        return self.keys[:, :, : self.length], self.values[:, :, : self.length]


class Attention(nn.Module):
    """Causal grouped-query attention with rotary positions."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_size = config.head_size
        self.group = config.heads // config.kv_heads
        self.query = nn.Linear(config.width, config.width, bias=False)
        self.key = nn.Linear(config.width, config.width // self.group, bias=False)
        self.value = nn.Linear(config.width, config.width // self.group, bias=False)
        self.out = nn.Linear(config.width, config.width, bias=False)

        pairs = torch.arange(0, self.head_size, 2, dtype=torch.float64) / self.head_size
        angles = torch.outer(torch.arange(config.length), ROTARY_BASE**-pairs)
        self.cos = nn.Buffer(angles.cos(), persistent=False)
        self.sin = nn.Buffer(angles.sin(), persistent=False)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:
        # Tensor parallelism leaves a rank only some of the heads, so their number is inferred.
        query, key, value = (
            project(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        positions = slice(x.shape[1]) if cache is None else cache.positions(x.shape[1])
        query, key = self.rotate(query, positions), self.rotate(key, positions)

        mask = None
        if cache is not None:
            key, value = cache.extend(key, value)
            # is_causal would line the new queries up with the oldest keys.
            mask = x.new_ones(x.shape[1], cache.length, dtype=torch.bool)
            mask = mask.tril(cache.length - x.shape[1])

        key, value = (shared.repeat_interleave(self.group, dim=1) for shared in (key, value))
        mixed = F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def rotate(self, x: Tensor, positions: Tensor | slice) -> Tensor:
        cos, sin = self.cos[positions], self.sin[positions]
        real, imaginary = x.chunk(2, dim=-1)
        turned = torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
        return turned.type_as(x)


class SwiGLU(nn.Module):
    """The gated feed-forward network of a dense block."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate = nn.Linear(config.width, config.hidden, bias=False)
        self.up = nn.Linear(config.width, config.hidden, bias=False)
        self.down = nn.Linear(config.hidden, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Experts(nn.Module):
    """Sends each token to its ``top_k`` experts.

    Every expert has a seat for every token. So no shape depends on the data, which lets the layer
    be traced, and no token is dropped, which makes a row's result independent of its batch.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.top_k = config.top_k
        self.router = nn.Linear(config.width, config.experts, bias=False)
        self.gate = nn.Parameter(torch.empty(config.experts, config.hidden, config.width))
        self.up = nn.Parameter(torch.empty(config.experts, config.hidden, config.width))
        self.down = nn.Parameter(torch.empty(config.experts, config.width, config.hidden))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        scores = self.router(tokens)
        best, chosen = scores.topk(self.top_k)
        seats = torch.zeros_like(scores, dtype=torch.long).scatter(1, chosen, 1).cumsum(0) - 1
        places = (chosen, seats.gather(1, chosen))

        seated = tokens.new_zeros(scores.shape[1], *tokens.shape).index_put(places, tokens[:, None])
        answers = (F.silu(seated @ self.gate.mT) * (seated @ self.up.mT)) @ self.down.mT
        return (answers[places] * best.softmax(-1)[..., None]).sum(1).view_as(x)


class Block(nn.Module):
    """Attention and then a feed-forward network, each after a norm and with a residual."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(config.width, NORM_EPSILON)
        self.attention = Attention(config)
        self.mlp_norm = nn.RMSNorm(config.width, NORM_EPSILON)
        self.mlp = Experts(config) if config.experts else SwiGLU(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), cache))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class Llama(nn.Module):
    """Gives the logits of the next token at each position."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        # A dict, so that a pipeline stage can drop blocks and the rest keep their names.
        self.blocks = nn.ModuleDict({str(index): Block(config) for index in range(config.layers)})
        self.norm = nn.RMSNorm(config.width, NORM_EPSILON)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)

    def forward(self, tokens: Tensor, caches: dict[str, KVCache] | None = None) -> Tensor:
        x = self.embedding(tokens)
        for name, block in self.blocks.items():
            x = block(x, caches[name] if caches else None)
        return self.head(self.norm(x))


def build(config: Config, seed: int = 0) -> Llama:
    """A model on the cell's device, with the same weights in every process."""
    model = Llama(config)
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.ndim == 1:
            # Gains of exactly 1 would hide a kernel that ignores them.
            nn.init.uniform_(weight, 0.8, 1.2, generator)
        else:
            nn.init.normal_(weight, 0.0, weight.shape[-1] ** -0.5, generator)
    return model.to(DEVICE, config.dtype)
