"""The back ends that each kind of device should have, and the proof that one ran.

This is a table rather than a question put to torch: a build that has lost its flash kernel would
answer "not offered", and its tests would vanish instead of failing.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import pytest
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from common.device import KIND, ON_CPU

from . import adapters
from .problems import ALIBI_GQA, MASKS, Feature, Problem

T = TypeVar("T")

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Backend:
    """One implementation of attention, what it can do, and how to tell that it ran."""

    name: str
    attend: Callable[..., Tensor]
    forward: str
    """A pattern for the start of the profiler's name for the forward kernel."""
    backward: str | None
    """The same for the backward kernel. None where there is no backward pass."""
    lacks: Feature = Feature.NONE
    dtypes: tuple[str, ...] = tuple(DTYPES)
    compiled: bool = False
    deterministic_backward: bool = True
    min_torch: str = "2.5"
    min_capability: tuple[int, int] = (0, 0)
    """The oldest NVIDIA GPU that has it."""

    @property
    def differentiable(self) -> bool:
        return self.backward is not None

    def require(self, dtype: torch.dtype) -> None:
        """Skip on a torch or a GPU that predates this back end. Any other absence is a failure."""
        if torch.__version__ < self.min_torch:
            pytest.skip(f"{self.name} on {KIND} needs torch {self.min_torch}")
        needed = max(self.min_capability, (8, 0) if dtype == torch.bfloat16 else (0, 0))
        if KIND == "cuda" and torch.cuda.get_device_capability() < needed:
            pytest.skip(f"{self.name} in {dtype} needs compute capability {needed}")

    def witness(self, run: Callable[[], T], *, backward: bool) -> T:
        """Return `run()`, having seen this back end's kernels do the work."""
        if self.compiled:
            run()  # Or the profiler would record the compiler's own tracing.
        result, seen = _record_operators(run)
        for kernel in (self.forward, self.backward) if backward else (self.forward,):
            assert any(re.match(kernel, name) for name in seen), (
                f"{self.name} did not run: no {kernel} among {sorted(seen)}"
            )
        if self.compiled:
            assert "aten::bmm" not in seen, f"{self.name} fell back on unfused attention"
        return result


def _record_operators(run: Callable[[], T]) -> tuple[T, set[str]]:
    with torch.autograd.profiler.profile() as profile:
        result = run()
    return result, {event.name() for event in profile.kineto_results.events()}


def _sdpa(name: str, kernel: SDPBackend, operator: str, **limits: object) -> Backend:
    forward = f"aten::_scaled_dot_product_{operator}"
    attend = partial(adapters.sdpa, kernel)
    return replace(Backend(f"sdpa_{name}", attend, forward, f"{forward}_backward"), **limits)


def _flash_attn(version: int, module: str, min_capability: tuple[int, int]) -> list[Backend]:
    backend = Backend(
        f"flash_attn_{version}",
        partial(adapters.flash_attn, module),
        "FlashAttnFunc",
        "FlashAttnFuncBackward",
        lacks=Feature.MASK | Feature.BIAS | Feature.UNEQUAL_HEAD_SIZES,
        dtypes=_HALF,
        min_capability=min_capability,
    )
    # Found but not imported: a package that is installed and broken must fail its tests.
    return [backend] if find_spec(module) else []


_HALF = ("fp16", "bf16")

MATH = _sdpa("math", SDPBackend.MATH, "attention_math", backward="aten::_softmax_backward_data")
CPU_FLASH = _sdpa(
    "flash",
    SDPBackend.FLASH_ATTENTION,
    "flash_attention_for_cpu",
    lacks=Feature.BIAS_GRADIENT
    | Feature.UNEQUAL_HEAD_SIZES
    | (Feature.GQA if torch.__version__ < "2.9" else Feature.NONE),
)
FLASH = _sdpa(
    "flash",
    SDPBackend.FLASH_ATTENTION,
    "flash_attention",
    lacks=Feature.MASK | Feature.WINDOW | Feature.BIAS | Feature.UNEQUAL_HEAD_SIZES,
    dtypes=_HALF,
    min_capability=(8, 0),
)
EFFICIENT = _sdpa(
    "efficient",
    SDPBackend.EFFICIENT_ATTENTION,
    "efficient_attention",
    lacks=Feature.GQA | (Feature.UNEQUAL_HEAD_SIZES if KIND == "rocm" else Feature.NONE),
)
CUDNN = _sdpa(
    "cudnn",
    SDPBackend.CUDNN_ATTENTION,
    "cudnn_attention",
    lacks=Feature.BIAS_GRADIENT | Feature.WIDE_HEADS,
    dtypes=_HALF,
    deterministic_backward=False,
    min_torch="2.9",
    min_capability=(8, 0),
)
FLEX = Backend(
    "flex",
    adapters.flex,
    "Torch-Compiled Region",
    None if ON_CPU else "CompiledFunctionBackward",
    compiled=True,
    min_torch="2.9" if KIND == "xpu" else "2.6",
    min_capability=(8, 0),
)


def _offered() -> list[Backend]:
    if KIND == "cpu":
        return [MATH, CPU_FLASH, FLEX]
    if KIND == "xpu":
        onednn = _sdpa(
            "onednn",
            SDPBackend.OVERRIDEABLE,
            "fused_attention_overrideable",
            backward=None,
            lacks=Feature.BIAS_GRADIENT | Feature.UNEQUAL_HEAD_SIZES,
            min_torch="2.9",
        )
        return [MATH, onednn, FLEX]
    shared = [MATH, FLASH, EFFICIENT, FLEX, *_flash_attn(2, "flash_attn", (8, 0))]
    if KIND == "rocm":
        return shared
    return [*shared, CUDNN, *_flash_attn(3, "flash_attn_interface", (9, 0))]


BACKENDS = _offered()
UNCOMPILED = [backend for backend in BACKENDS if not backend.compiled]


def _affordable(backend: Backend, dtype: str, problem: Problem) -> bool:
    """Each new shape or dtype is seconds of compiling, so most shapes get one dtype or none."""
    if not backend.compiled or problem in MASKS:
        return True
    return dtype == "bf16" and (problem == ALIBI_GQA or not ON_CPU)


def cases(backends: Iterable[Backend], problems: Iterable[Problem]) -> pytest.MarkDecorator:
    """Parametrize a test over each back end, dtype and problem that go together."""
    found = [
        pytest.param(
            backend,
            DTYPES[dtype],
            problem,
            id=f"{backend.name}-{dtype}-{problem.name}",
            marks=[pytest.mark.smoke] if dtype == "bf16" and not backend.compiled else [],
        )
        for backend in backends
        for dtype in backend.dtypes
        for problem in problems
        if not problem.features & backend.lacks and _affordable(backend, dtype, problem)
    ]
    return pytest.mark.parametrize(("backend", "dtype", "problem"), found)
