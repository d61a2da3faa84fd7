"""The LDS module of Dimou et al., computed without its volume of patches."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldsnet.errors import InputError
from ldsnet.lds.estimate import patch_transitions
from ldsnet.lds.mix import mixed_convolution

VARIANTS = ("1a", "1b", "2")
INITS = ("identity", "random")


def folded_kernel(transition: Tensor, kernel: Tensor) -> Tensor:
    """The plain kernel that acts as `kernel` does on patches multiplied by `transition`.

    transition: (n, n) or (in, n, n). kernel and the result: (out, in, n, n).
    """
    # Both steps are linear, so the n² times larger patch volume need never exist. Autocast would round
    # away a small offset from the identity.
    with torch.autocast("cpu" if kernel.is_meta else kernel.device.type, enabled=False):
        return torch.einsum("cik,ocij->ockj", transition.expand(kernel.shape[1:]), kernel).contiguous()


class LDSConv2d(nn.Module):
    """Multiplies each n×n patch by a matrix A that mixes its rows, then applies the filters `weight`.

    The input is padded by half the kernel. `variant` says where A comes from: "1a" learns one for the
    layer, "1b" one for each input channel, and "2" estimates one from each patch, with no gradient.

    `init` is where a learnt A starts. From "identity", weight decay pulls it back to the identity;
    from "random", which is the paper's, to zero.
    """

    transition_origin: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        bias: bool = False,
        variant: str = "1b",
        *,
        init: str = "identity",
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise InputError(f"There is no LDS variant {variant!r}. Choose '1a', '1b' or '2'.")
        if init not in INITS:
            raise InputError(f"A transition cannot start from {init!r}. Choose 'identity' or 'random'.")
        if not isinstance(kernel_size, int) or kernel_size < 1 or kernel_size % 2 == 0:
            raise InputError(f"An LDS layer's kernel size must be one odd number, not {kernel_size}.")
        if not isinstance(stride, int) or min(in_channels, out_channels, stride) < 1:
            raise InputError("An LDS layer's channels and stride must each be one number, 1 or more.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, kernel_size // 2
        self.variant, self.init = variant, init

        square = (kernel_size, kernel_size)
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *square))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        if self.is_linear:
            shape = square if variant == "1a" else (in_channels, *square)
            self.transition_offset = nn.Parameter(torch.empty(shape))
            # Saved with the weights, so that they mean the same in a layer built with the other `init`.
            self.register_buffer("transition_origin", torch.empty(square))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight[0].numel())  # As nn.Conv2d does.
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)
        if self.is_linear and self.init == "identity":
            nn.init.eye_(self.transition_origin)
            nn.init.zeros_(self.transition_offset)
        elif self.is_linear:
            nn.init.zeros_(self.transition_origin)
            nn.init.normal_(self.transition_offset, std=self.kernel_size**-0.5)  # Keeps a patch's variance.

    @property
    def is_linear(self) -> bool:
        """Whether the layer is a plain convolution with `kernel()`, as variants 1a and 1b are."""
        return self.variant != "2"

    @property
    def transition(self) -> Tensor | None:
        """A: (n, n) for 1a, (in, n, n) for 1b, and None for variant 2. Assign to it to change it."""
        return self.transition_origin + self.transition_offset if self.is_linear else None

    @transition.setter
    def transition(self, value: Tensor) -> None:
        if not self.is_linear:
            raise InputError("Variant 2 estimates its transitions from the input, so they cannot be set.")
        with torch.no_grad():
            self.transition_offset.copy_(value.to(self.transition_origin) - self.transition_origin)

    def kernel(self) -> Tensor:
        """The kernel of the convolution that this layer equals: (out, in, n, n)."""
        transition = self.transition
        if transition is None:
            raise InputError("Variant 2 is not linear in its input, so no convolution equals it.")
        return folded_kernel(transition, self.weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_linear:
            return F.conv2d(x, self.kernel(), self.bias, self.stride, self.padding)
        if x.dim() == 3:
            return self.forward(x[None])[0]
        if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
            # A must be fitted to the very values that the convolution will see.
            x = x.to(torch.get_autocast_dtype(x.device.type))
        transitions = patch_transitions(x.detach(), self.kernel_size, self.stride)
        out = mixed_convolution(x, self.weight, transitions, self.stride)
        return out if self.bias is None else out + self.bias.to(out.dtype)[:, None, None]

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}, variant={self.variant!r}"
        )
