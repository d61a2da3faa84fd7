"""The LDS layer: a convolution whose patches are first multiplied by a transition matrix."""

from ldsnet.lds.layer import LDSConv2d

__all__ = ["LDSConv2d"]
