"""When the shortcuts written by hand apply."""

import torch
from torch import Tensor


def is_eager() -> bool:
    """False under compilers and exporters, which need plain operations."""
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def is_eager_on_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and is_eager()
