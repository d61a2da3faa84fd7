"""The cells and regions of an image that are learnt from, and what is wanted of each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, clip_boxes_to_image

from ldsnet.models.detection.boxes import centres_and_sides, moved, offsets_between, offsets_from_points
from ldsnet.models.detection.solved import Features, SolvedDetector
from ldsnet.recompute.ridge import Chunk

SPREAD = 0.2  # the deviation of nearness around an object's centre, as a share of its sides
NEAR = 0.1  # a cell with this nearness learns the object's box
CELLS_AN_OBJECT, NEAR_CELLS, ANY_CELLS = 12, (16, 128), 128
COPIES_AN_OBJECT, MOST_COPIES, JITTER = 8, 64, 0.3  # true boxes, moved by up to this share of their sides
OVERLAPS = 0.3, 0.8  # between these, the score that is wanted of a region rises from 0 to 1
OVERLAPPING = 0.35  # a region with this overlap learns the object's box
PROPOSING_CELLS = 512  # or a third of the map, in training; neighbours propose much the same
TARGETS = 5


class Sampled(NamedTuple):
    """Some cells or regions, each matched to one object."""

    places: Tensor  # (n,) the cells' numbers, or (n, 4) boxes
    labels: Tensor  # (n,) the object's class, from 0
    targets: Tensor  # (n, 5) the offsets to its box, and then the cell's nearness or the region's overlap


def sample_cells(model: SolvedDetector, shape: Any, truth: dict[str, Tensor]) -> Sampled:
    """Cells near the objects' centres, as many for a small object as for a large one, and then cells anywhere."""
    points, boxes = model.points(*shape[:2]), truth["boxes"]
    cells = torch.randint(len(points), (ANY_CELLS,), device=points.device)
    if not len(boxes):
        return _background(cells)
    centres, sides = centres_and_sides(boxes)
    spreads = (SPREAD * sides).clamp_min(model.stride / 2)
    each = (-((points[:, None] - centres) / spreads).square().sum(2) / 2).exp()
    nearness, nearest = each.max(1)
    totals = torch.where(each == nearness[:, None], each, 0).sum(0).clamp_min(1e-3)
    chances = torch.where(nearness > NEAR, nearness / totals[nearest], 0)
    wanted = min(max(CELLS_AN_OBJECT * len(boxes), NEAR_CELLS[0]), NEAR_CELLS[1])
    if count := min(wanted, int(chances.count_nonzero())):
        cells = torch.cat([torch.multinomial(chances, count), cells])
    offsets = offsets_from_points(points[cells], boxes[nearest[cells]], model.anchor)
    labels = truth["labels"][nearest[cells]] - 1
    return Sampled(cells, labels, torch.cat([offsets, nearness[cells, None]], 1))


@torch.no_grad()
def sample_regions(model: SolvedDetector, features: Features, size: Any, truth: dict[str, Tensor]) -> Tensor:
    """The model's own proposals, and then jittered copies of the true boxes."""
    boxes, cells = truth["boxes"], features.whole.shape[:2].numel()
    some = torch.randperm(cells, device=boxes.device)[: max(PROPOSING_CELLS, cells // 3)]
    regions, _ = model.propose(features, size, *model.spec.proposals[:2], some)
    if not len(boxes):
        return regions
    count, device = min(COPIES_AN_OBJECT * len(boxes), MOST_COPIES), boxes.device
    jitter = torch.randn(count, 4, device=device) * torch.rand(count, 1, device=device) * JITTER
    jitter[:, 2:] *= 1.5
    copies = moved(boxes[torch.randint(len(boxes), (count,), device=device)], jitter)
    return torch.cat([regions, clip_boxes_to_image(copies, size)])


def matched(regions: Tensor, truth: dict[str, Tensor]) -> Sampled:
    if not len(boxes := truth["boxes"]):
        return _background(regions)
    overlaps, best = box_iou(regions, boxes).max(1)
    targets = torch.cat([offsets_between(regions, boxes[best]), overlaps[:, None]], 1)
    return Sampled(regions, truth["labels"][best] - 1, targets)


def _background(places: Tensor) -> Sampled:
    count, device = len(places), places.device
    return Sampled(
        places,
        torch.zeros(count, dtype=torch.int64, device=device),
        torch.zeros(count, TARGETS, device=device),
    )


def class_scores(labels: Tensor, overlaps: Tensor, classes: int) -> Tensor:
    """(n, classes): what is wanted of regions. A score that grows with the overlap ranks the tightest box first."""
    low, high = OVERLAPS
    return F.one_hot(labels, classes) * ((overlaps - low) / (high - low)).clamp(0, 1)[:, None]


@dataclass(frozen=True)
class RegionScores:
    """The objective of the class layer, for rows whose targets are those of `Sampled`."""

    classes: int

    def targets(self, chunk: Chunk) -> Tensor:
        return class_scores(chunk.labels, chunk.targets[:, 4], self.classes)

    def residual(self, outputs: Tensor, chunk: Chunk) -> Tensor:
        return self.targets(chunk) - outputs.sigmoid()

    def loss(self, outputs: Tensor, chunk: Chunk) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, self.targets(chunk), reduction="none").sum(1)
