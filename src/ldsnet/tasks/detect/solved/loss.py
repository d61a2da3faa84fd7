"""The loss by which gradient steps go on from the closed form. Its targets are those that were solved for."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ldsnet.models.detection.boxes import SCALE
from ldsnet.models.detection.solved import Features, SolvedDetector
from ldsnet.recompute.features import FeatureStore
from ldsnet.tasks.detect.batches import DetectBatch, padded_images
from ldsnet.tasks.detect.loss import DetectorLoss
from ldsnet.tasks.detect.solved.stored_maps import ImageMaps
from ldsnet.tasks.detect.solved.targets import (
    NEAR,
    OVERLAPPING,
    class_scores,
    matched,
    sample_cells,
    sample_regions,
)

ROWS = 64  # what an image's sums are divided by
BOX_WEIGHT = 2 / SCALE
DROPOUT = 0.25  # of the backbone's channels
REFINED = (
    32  # proposals that are learnt from once more after their correction, as the class layer will see them
)
CAPTURED_EVERY = 8  # region; an image's are much alike, and recomputation takes time for each


class MapBatch(NamedTuple):
    """A batch that a frozen backbone has seen already."""

    images: list[ImageMaps]
    ids: list[int]


class SolvedLoss(DetectorLoss):
    model: SolvedDetector

    def forward(self, batch: DetectBatch | MapBatch, captured: FeatureStore | None) -> Tensor:
        losses = []
        for _, size, maps, truth in batch.images if isinstance(batch, MapBatch) else self._maps_of(batch):
            features = self.model.features(maps, DROPOUT)
            losses.append(self._of_cells(features, truth) + self._of_regions(features, size, truth, captured))
        return torch.stack(losses).mean() / ROWS

    def _maps_of(self, batch: DetectBatch) -> Iterator[ImageMaps]:
        maps = self.model.maps(padded_images(self.model, batch))
        for at, (pixels, truth, number) in enumerate(zip(*batch, strict=True)):
            yield ImageMaps(number, pixels.shape[:2], [each[at] for each in maps], truth)

    def _of_cells(self, features: Features, truth: dict[str, Tensor]) -> Tensor:
        model = self.model
        cells, _, targets = sample_cells(model, features.whole.shape, truth)
        hidden, nearness = model.cell_features(features, cells), targets[:, 4]
        logits = model.nearness(hidden)[:, 0].float()
        errors = (model.cell_boxes(hidden).float() - targets[:, :4]).abs().sum(1)
        scores = F.binary_cross_entropy_with_logits(logits, nearness, reduction="sum")
        return scores + (errors * nearness * (nearness >= NEAR)).sum() * BOX_WEIGHT

    def _of_regions(
        self,
        features: Features,
        size: tuple[int, ...],
        truth: dict[str, Tensor],
        captured: FeatureStore | None,
    ) -> Tensor:
        model = self.model
        boxes = sample_regions(model, features, size, truth)
        with torch.no_grad():
            refined = model.refined(features, boxes[:REFINED], size)
        boxes, labels, targets = matched(torch.cat([boxes, refined]), truth)
        hidden, overlaps = model.box_features(features, boxes, size), targets[:, 4]
        if captured is not None:
            captured.append(
                *(part[::CAPTURED_EVERY] for part in (hidden, labels, torch.zeros_like(labels), targets))
            )
        with torch.autocast(hidden.device.type, enabled=False):
            wanted = class_scores(labels, overlaps, model.classes.out_features)
            scores = F.binary_cross_entropy_with_logits(model.classes(hidden), wanted, reduction="sum")
            errors = sum((layer(hidden) - targets[:, :4]).abs() for layer in (model.refiner, model.boxes))
        return scores + (errors * (overlaps >= OVERLAPPING)[:, None]).sum() * BOX_WEIGHT
