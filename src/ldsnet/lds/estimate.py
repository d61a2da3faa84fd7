"""Variant 2's transition matrices, A = X₂X₁ᵀ(X₁X₁ᵀ)⁻¹, for every patch at once.

X is a patch with its channels side by side, n × n·channels. X₁ lacks its last column and X₂ its first.
A matrix here is a list of lists whose entries are maps, with one value for each patch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

Matrix = list[list[Tensor]]

# Flat regions make X₁X₁ᵀ singular. This share of its mean diagonal stays close to the pseudo-inverse,
# and is still above float32's rounding. The floor is for patches of zeros.
RIDGE = 1e-6
RIDGE_FLOOR = 1e-12


def patch_transitions(x: Tensor, size: int, stride: int) -> Tensor:
    """A for every patch of x, in float32 at least.

    x: (batch, channels, height, width). The result: (size, size, batch, out height, out width).
    """
    padded = F.pad(x.to(torch.promote_types(x.dtype, torch.float32)).contiguous(), [size // 2] * 4)
    gram, cross = _moments(padded, size, stride)
    lower, pivots = _ldl(gram)
    return torch.stack([torch.stack(_solved(lower, pivots, row)) for row in cross])


def _moments(x: Tensor, n: int, stride: int) -> tuple[Matrix, Matrix]:
    """The lower triangle of X₁X₁ᵀ, and X₂X₁ᵀ, from a padded x."""
    height, width = x.shape[2] - n + 1, x.shape[3] - n + 1

    def products(first: Tensor, second: Tensor, gap: int) -> Tensor:
        """Channel sums of each row of `first` times the row `gap` above it in `second`."""
        rows = x.shape[2] - abs(gap)
        return (first.narrow(2, max(gap, 0), rows) * second.narrow(2, max(-gap, 0), rows)).sum(1)

    def over_columns(inner: Tensor, last: Tensor) -> Tensor:
        return sum((inner[..., j : j + width : stride] for j in range(n - 1)), last[..., ::stride])

    # An entry depends on its two rows only through their gap and a shift, so patches share these maps.
    gram, cross = {}, {}
    for gap in range(n):
        head = products(x[:, :-1], x[:, :-1], gap)
        gram[gap] = over_columns(head + products(x[:, -1:], x[:, -1:], gap), head[..., n - 1 :])
    for gap in range(1 - n, n):
        # A channel's last column is followed by the next channel's first.
        wrapped = products(x[:, 1:, :, :width], x[:, :-1, :, n - 1 :], gap)
        cross[gap] = over_columns(products(x[..., 1:], x[..., :-1], gap), wrapped)

    def entry(maps: dict[int, Tensor], i: int, k: int) -> Tensor:
        return maps[i - k][:, min(i, k) : min(i, k) + height : stride]

    return (
        [[entry(gram, i, k) for k in range(i + 1)] for i in range(n)],
        [[entry(cross, i, k) for k in range(n)] for i in range(n)],
    )


def _ldl(gram: Matrix) -> tuple[Matrix, list[Tensor]]:
    """L below its diagonal, and D, with LDLᵀ = gram + ridge. A cofactor inverse fails on real images."""
    n = len(gram)
    trace = sum((gram[i][i] for i in range(1, n)), gram[0][0])
    ridge = (trace * (RIDGE / n)).clamp_min(RIDGE_FLOOR)
    lower: Matrix = []
    pivots: list[Tensor] = []
    for i in range(n):
        scaled = _forward_substituted(lower, gram[i][:i])
        lower.append([value / pivot for value, pivot in zip(scaled, pivots, strict=True)])
        # Only rounding can make the remainder negative.
        pivots.append(_minus_dot(gram[i][i], scaled, lower[i]).clamp_min(0) + ridge)
    return lower, pivots


def _solved(lower: Matrix, pivots: list[Tensor], right: list[Tensor]) -> list[Tensor]:
    """The vector a with LDLᵀa = right."""
    a = [value / pivot for value, pivot in zip(_forward_substituted(lower, right), pivots, strict=True)]
    for i in reversed(range(len(a))):
        a[i] = _minus_dot(a[i], [row[i] for row in lower[i + 1 :]], a[i + 1 :])
    return a


def _forward_substituted(lower: Matrix, right: list[Tensor]) -> list[Tensor]:
    solution: list[Tensor] = []
    for row, value in zip(lower, right, strict=True):
        solution.append(_minus_dot(value, row, solution))
    return solution


def _minus_dot(value: Tensor, first: list[Tensor], second: list[Tensor]) -> Tensor:
    for a, b in zip(first, second, strict=True):
        value = torch.addcmul(value, a, b, value=-1)
    return value
