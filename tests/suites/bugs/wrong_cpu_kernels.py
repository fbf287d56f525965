"""Four wrong kernels, put into torch's dispatcher in place of the real ones."""

import pytest
import torch


def tanh_skips_its_tail(x):
    """Past the first block of 1024, a block that is not full is left as it was."""
    result = (2 * torch.special.expit(2 * x.double()) - 1).to(x.dtype).contiguous()
    if x.dtype != torch.float64 and x.numel() > 1024:
        tail = x.numel() // 1024 * 1024
        result.view(-1)[tail:] = x.flatten()[tail:]
    return result


def silu_ignores_strides(x):
    dense = x.as_strided(x.shape, torch.empty(x.shape).stride())
    return dense * torch.special.expit(dense)


def sin_has_pi_too_short(x):
    """Wrong alike in every dtype, so that torch's own float64 agrees with it."""
    return (x.double() - 3.14159 / 2).cos().to(x.dtype)


def gelu_backward_drops_a_term(gradient, x, *, approximate="none"):
    return gradient * torch.special.ndtr(x.double()).to(x.dtype)


@pytest.fixture(scope="session")
def wrong_cpu_kernels():
    # The kernels stay registered for as long as the library is alive.
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("tanh", tanh_skips_its_tail, "CPU")
    aten.impl("silu", silu_ignores_strides, "CPU")
    aten.impl("sin", sin_has_pi_too_short, "CPU")
    aten.impl("gelu_backward", gelu_backward_drops_a_term, "CPU")
    return aten
