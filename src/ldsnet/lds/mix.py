"""Variant 2's output: a convolution whose patches each have their rows mixed by a matrix of their own."""

import torch
import torch.nn.functional as F
from torch import Tensor


def mixed_convolution(x: Tensor, kernel: Tensor, transitions: Tensor, stride: int) -> Tensor:
    """out[y] = Σᵢₖ A[i, k, y] Rᵢ[y + k], where Rᵢ is x convolved with row i of the kernel."""
    out_channels, in_channels, n, _ = kernel.shape
    row_kernels = kernel.permute(2, 0, 1, 3).reshape(n * out_channels, in_channels, 1, n)
    responses = F.conv2d(x, row_kernels, stride=(1, stride), padding=n // 2)
    out = None
    for i, response in enumerate(responses.chunk(n, 1)):
        for k in range(n):
            rows, weight = response[:, :, k : k + x.shape[2] : stride], transitions[i, k][:, None]
            out = rows * weight if out is None else torch.addcmul(out, rows, weight)
    assert out is not None
    return out.to(responses.dtype)
