"""The LDS paper's layer and baseline network exactly as it describes them, in plain PyTorch.

This is the oracle for the tests and the baseline for the benchmarks. It shares no code with the package.
"""

import torch
import torch.nn.functional as F
from torch import nn


def patches_of(x, n, stride):
    """(batch, out height, out width, channels, n, n)"""
    return F.pad(x, [n // 2] * 4).unfold(2, n, stride).unfold(3, n, stride).permute(0, 2, 3, 1, 4, 5)


def estimated_transitions(patches, pseudo_inverse):
    """Equations 7 to 9: (batch, out height, out width, n, n). Singular patches need a ridge, or else pinv."""
    unfolded = patches.detach().transpose(3, 4).flatten(4)
    first, second = unfolded[..., :-1], unfolded[..., 1:]
    if pseudo_inverse:
        return second @ torch.linalg.pinv(first, rtol=1e-6)
    gram = first @ first.mT
    ridge = 1e-6 * gram.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
    identity = torch.eye(gram.shape[-1], device=gram.device)
    return torch.linalg.solve(gram + ridge.clamp_min(1e-12) * identity, first @ second.mT).mT


def lds(x, weight, transition=None, stride=1, bias=None, pseudo_inverse=False):
    """Equations 5 and 6. transition: (n, n) for 1a, (channels, n, n) for 1b, None for variant 2."""
    n = weight.shape[-1]
    patches = patches_of(x, n, stride)
    if transition is None:
        moved = torch.einsum("byxik,byxckj->bcyixj", estimated_transitions(patches, pseudo_inverse), patches)
    else:
        moved = torch.einsum("cik,byxckj->bcyixj", transition.expand(x.shape[1], n, n), patches)
    volume = moved.flatten(4, 5).flatten(2, 3)
    return F.conv2d(volume, weight, bias, stride=n)


class Module(nn.Conv2d):
    def __init__(self, in_channels, out_channels, stride, variant):
        super().__init__(in_channels, out_channels, 3, stride, bias=False)
        shape = (3, 3) if variant == "1a" else (in_channels, 3, 3)
        self.transition = None if variant == "2" else nn.Parameter(torch.randn(shape) / 3**0.5)

    def forward(self, x):
        return lds(x, self.weight, self.transition, self.stride[0])


def spatial(kind, in_channels, out_channels, stride):
    if kind == "twin":
        return nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return Module(in_channels, out_channels, stride, kind)


def pointwise(in_channels, out_channels):
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1, bias=False), nn.BatchNorm2d(out_channels))


class Block(nn.Module):
    """Figure 4b. `kind` is the second path's: an LDS variant, or "twin"."""

    def __init__(self, kind, in_channels, width, stride):
        super().__init__()
        self.stride, self.new_channels = stride, width - in_channels
        self.paths = nn.ModuleList(
            nn.Sequential(
                spatial(path, in_channels, width, stride),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                spatial(path, width, width, 1),
                nn.BatchNorm2d(width),
            )
            for path in ("twin", kind)
        )
        self.merge = pointwise(2 * width, width)

    def forward(self, x):
        residual = self.merge(torch.cat([path(x) for path in self.paths], 1))
        if self.stride > 1:
            x = F.pad(F.avg_pool2d(x, self.stride), (0, 0, 0, 0, 0, self.new_channels))
        return (x + residual).relu_()


class Bottleneck(nn.Module):
    """Figure 4d, with table VIII's shortcuts."""

    def __init__(self, kind, in_channels, width, stride):
        super().__init__()
        self.reduce = pointwise(in_channels, width)
        self.paths = nn.ModuleList(
            nn.Sequential(spatial(path, width, width, stride), nn.BatchNorm2d(width), nn.ReLU(inplace=True))
            for path in ("twin", kind)
        )
        self.merge = pointwise(2 * width, 4 * width)
        same = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
        self.shortcut = same if in_channels == 4 * width else pointwise(in_channels, 4 * width)

    def forward(self, x):
        reduced = self.reduce(x).relu_()
        return (self.shortcut(x) + self.merge(torch.cat([path(reduced) for path in self.paths], 1))).relu_()


def network(kind, depth, num_classes=10):
    """Table VIII for depth 50, and table I otherwise."""
    if depth == 50:
        channels = 64
        layers = [
            nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(True),
            nn.MaxPool2d(3, 2, 1),
        ]
        for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for index in range(count):
                layers.append(
                    Bottleneck(kind, channels, width, 2 if index == count - 1 and width < 512 else 1)
                )
                channels = 4 * width
    else:
        channels = 16
        layers = [spatial("twin", 3, 16, 1), nn.BatchNorm2d(16), nn.ReLU(True)]
        for width in (16, 32, 64):
            for _ in range((depth - 2) // 6):
                layers.append(Block(kind, channels, width, width // channels))
                channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes))
