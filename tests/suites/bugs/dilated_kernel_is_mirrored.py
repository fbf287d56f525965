"""A convolution whose dilated path reads the kernel's columns backwards."""

import pytest
import torch.nn.functional as F


@pytest.fixture
def dilated_kernel_is_mirrored(monkeypatch):
    conv2d = F.conv2d

    def mirrored(image, kernel, bias, stride, padding, dilation, groups):
        kernel = kernel.flip(-1) if dilation > 1 else kernel
        return conv2d(image, kernel, bias, stride, padding, dilation, groups)

    monkeypatch.setattr(F, "conv2d", mirrored)
