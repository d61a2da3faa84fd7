"""Compiles one residual block of each shape, and lets every block of that shape use it."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from ldsnet.lds import LDSConv2d
from ldsnet.models.block import Block

# The ImageNet form has a dozen kinds of block, and one process may train several networks.
MOST_GRAPHS = 256


def compile_blocks(model: nn.Module) -> nn.Module:
    """Makes our blocks in `model` train through torch.compile, in place, and returns the model.

    The cost of compiling does not grow with depth. Only training on the first input shape is compiled,
    so evaluation and an epoch's short last batch compile nothing. State dict keys do not change.
    Variant 2 is compiled only on accelerators: on a CPU, its own kernels beat the compiler's.
    """
    for module in model.modules():
        if isinstance(module, Block):
            estimates = any(isinstance(part, LDSConv2d) and not part.is_linear for part in module.modules())
            module.training_step = _CompiledStep(on_cpu=not estimates)
    return model


class _CompiledStep:
    """Holds no block and no graph, so that the model can still be copied and pickled."""

    def __init__(self, on_cpu: bool) -> None:
        self.on_cpu = on_cpu
        self.shape: torch.Size | None = None

    def __call__(self, block: Block, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled() or (x.is_cpu and not self.on_cpu):
            return block.joined(x)
        self.shape = self.shape or x.shape
        if x.shape != self.shape:
            return block.joined(x)
        with torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS):
            return _compiled()(block, x)


@cache
def _compiled() -> Callable[[Block, Tensor], Tensor]:
    # The block is an argument and its weights are inputs, so blocks of one shape share a graph.
    return torch.compile(Block.joined, dynamic=False)
