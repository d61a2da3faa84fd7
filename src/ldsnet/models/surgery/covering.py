"""Running a dense layer that is written as a convolution, as timm's VGG has, as a matrix product."""

from collections.abc import Iterable

import torch.nn.functional as F
from torch import Tensor, nn


class CoveringConv2d(nn.Conv2d):
    """One whose kernel covers its whole input. On a CPU, a step through VGG's takes a tenth of a convolution's time."""

    def forward(self, maps: Tensor) -> Tensor:
        channels = (
            1 if self.weight.is_contiguous() else -1
        )  # where they lie, so that the weight is not copied
        rows, weight = (each.movedim(1, channels).flatten(1) for each in (maps, self.weight))
        return F.linear(rows, weight, self.bias)[:, :, None, None]


def use_matrix_products(dense_layers: Iterable[nn.Module]) -> None:
    """In place, with the same weights under the same names. A 1×1 kernel is left as it is."""
    for layer in dense_layers:
        if type(layer) is nn.Conv2d and layer.kernel_size != (1, 1) and layer.padding == (0, 0):
            layer.__class__ = CoveringConv2d
