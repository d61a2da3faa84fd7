"""Training boxes that the rest of the data contradicts, and objects that seem to lack one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou, clip_boxes_to_image, nms

from ldsnet.data.folds import folds
from ldsnet.data.loading.images import ImageDataset
from ldsnet.data.splits import group_ids
from ldsnet.recompute.ridge import Chunk, Ridge
from ldsnet.structures import BoxSuspect, Sample
from ldsnet.tasks.detect.learner import by_image
from ldsnet.tasks.detect.solved.closed_form import ClosedForm, Rows
from ldsnet.tasks.detect.solved.layers import OUTPUT_STRENGTH
from ldsnet.tasks.detect.solved.stored_maps import ImageMaps
from ldsnet.tasks.detect.solved.targets import (
    OVERLAPS,
    RegionScores,
    matched,
    sample_regions,
)
from ldsnet.tasks.detect.solved.tiling import Tile
from ldsnet.tasks.detect.solved.wrong_classes import FOLDS, wrong_classes

LEAST_DOUBT = 0.35
LOOSE = 0.6  # the overlap with a better box, below which a box is loose
PART = 0.75  # the share of a region inside a labelled box, from which it is no new object
WHOLE = 0.9  # the overlap with its label, from which a box is not just the part that a tile shows
# A row's targets go on, after the five of `Sampled`, with its box, whether that is a true one, and its label.
OVERLAP, BOX, IS_TRUE, LABEL = 4, slice(5, 9), 9, 10


class Doubt(NamedTuple):
    """In the pixels of the image that the detector saw."""

    strength: float
    box: Tensor | None
    label: int | None
    suggested_box: Tensor
    suggested: int


def box_suspects(solver: ClosedForm, images: ImageDataset) -> list[BoxSuspect]:
    """The likeliest first. Each image is judged by a class layer that was solved without it."""
    context, world = solver.context, solver.context.world
    labelled = context.train + context.val if context.held_out else context.train
    photos = [each.source.photo if isinstance(each.source, Tile) else each for each in images.samples]
    numbers = {sample.name: number for number, sample in enumerate(labelled)}
    dealt = folds(group_ids(labelled), None, FOLDS, context.recipe.seed)
    own_folds = torch.tensor([dealt[numbers[photo.name]] for photo in photos], dtype=torch.int64)

    def fold_of(chunk: Chunk) -> Tensor:
        return own_folds.to(chunk.ids.device)[chunk.ids]

    found = (
        _suspect(solver, images.samples[index], photos[index], problem, doubt)
        for index, problem, doubt in _doubts(solver, images, fold_of)
    )
    own = [(numbers[each.sample.name], each[1:]) for each in found if _holds_in_photo(each)]
    every = [BoxSuspect(labelled[number], *rest) for number, rest in sorted(world.all_gather_list(own))]
    return _without_repeats(sorted(every, key=lambda each: -each.doubt))


def _doubts(
    solver: ClosedForm, images: ImageDataset, fold_of: Callable[[Chunk], Tensor]
) -> Iterator[tuple[int, str, Doubt]]:
    """Each with its image's index and its problem."""
    width, scores = solver.model.classes.in_features, RegionScores(len(solver.context.classes)).targets
    rows = solver.store(width, LABEL + 1, partial(_rows, solver), [images], "checking")
    ridge = Ridge(rows, solver.context.world)
    judged = ridge.out_of_fold(scores, OUTPUT_STRENGTH * ridge.mean_eigenvalue, fold_of)
    for index, outputs, targets in by_image(judged):
        for problem, find in (("no box", _unlabelled), ("loose box", _loose)):
            yield from ((index, problem, doubt) for doubt in find(outputs.clamp(0, 1).cpu(), targets.cpu()))
    for index, box, label, likeliest, chance in wrong_classes(solver, images, fold_of):
        if chance >= LEAST_DOUBT:
            yield index, "other class", Doubt(chance, box, label, box, likeliest)


def _rows(solver: ClosedForm, image: ImageMaps) -> Rows:
    model, truth = solver.model, image.truth
    features = model.features(image.maps)
    regions = sample_regions(model, features, image.size, truth)
    boxes, labels, targets = matched(torch.cat([regions, truth["boxes"]]), truth)
    is_true = torch.arange(len(boxes), device=boxes.device) >= len(regions)
    targets = torch.cat([targets, boxes, is_true[:, None], labels[:, None]], 1)
    return model.box_features(features, boxes, image.size), labels, targets


def _unlabelled(scores: Tensor, targets: Tensor) -> Iterator[Doubt]:
    boxes, truth = targets[:, BOX], targets[targets[:, IS_TRUE] > 0, BOX]
    surest, labels = scores.max(1)
    is_free = (targets[:, OVERLAP] < OVERLAPS[0]) & ~_is_part(boxes, truth) & (surest >= LEAST_DOUBT)
    free = is_free.nonzero()[:, 0]
    for row in free[nms(boxes[free], surest[free], 0.2)].tolist():
        yield Doubt(float(surest[row]), None, None, boxes[row], int(labels[row]))


def _loose(scores: Tensor, targets: Tensor) -> Iterator[Doubt]:
    """Boxes that score far less than a region which overlaps them a little."""
    boxes, true_rows = targets[:, BOX], targets[:, IS_TRUE].nonzero()[:, 0]
    if not len(true_rows):
        return
    overlaps, nearest = box_iou(boxes, boxes[true_rows]).max(1)
    for number, row in enumerate(true_rows.tolist()):
        label = int(targets[row, LABEL])
        own = scores[:, label] * ((nearest == number) & (overlaps >= OVERLAPS[0]))
        best = int(own.argmax())
        if overlaps[best] < LOOSE and (doubt := float(own[best] - scores[row, label])) >= LEAST_DOUBT:
            yield Doubt(doubt, boxes[row], label, boxes[best], label)


def _suspect(solver: ClosedForm, sample: Sample, photo: Sample, problem: str, doubt: Doubt) -> BoxSuspect:
    """sample: the photo itself, or a tile of it."""
    assert photo.size is not None
    seen, classes = solver.model.spec.view.size_of(*photo.size), solver.context.classes
    scales = np.tile(np.divide(photo.size, seen), 2)
    origin = sample.source.window[:2] if isinstance(sample.source, Tile) else (0, 0)

    def in_photo(corners: Tensor) -> tuple[float, ...]:
        whole = clip_boxes_to_image(corners + torch.tensor(origin * 2), seen[::-1])
        return tuple((whole.numpy() * scales).round(2).tolist())

    label = "" if doubt.label is None else classes[doubt.label]
    corners = () if doubt.box is None else in_photo(doubt.box)
    suggestion = classes[doubt.suggested], in_photo(doubt.suggested_box)
    return BoxSuspect(photo, problem, doubt.strength, label, corners, *suggestion)


def _holds_in_photo(suspect: BoxSuspect) -> bool:
    """Training did not see difficult boxes and crowds, and saw only parts of the boxes that a tile cuts."""
    assert suspect.sample.boxes is not None and suspect.sample.size is not None
    labelled = clip_boxes_to_image(torch.tensor(suspect.sample.boxes.corners), suspect.sample.size[::-1])
    box = torch.tensor([suspect.corners or suspect.suggested_corners], dtype=labelled.dtype)
    if suspect.corners:
        return bool((box_iou(box, labelled) > WHOLE).any())
    return not _is_part(box, labelled)


def _is_part(boxes: Tensor, labelled: Tensor) -> Tensor:
    """Whether each box lies mostly inside a labelled one."""
    sides = torch.minimum(boxes[:, None, 2:], labelled[:, 2:]) - torch.maximum(
        boxes[:, None, :2], labelled[:, :2]
    )
    return (sides.clamp_min(0).prod(2) >= PART * box_area(boxes).clamp_min(1)[:, None]).any(1)


def _without_repeats(ranked: Sequence[BoxSuspect]) -> list[BoxSuspect]:
    """The first for each object, which two tiles may show."""
    kept: dict[str, list[tuple[float, ...]]] = {}
    found = []
    for suspect in ranked:
        box, others = suspect.corners or suspect.suggested_corners, kept.setdefault(suspect.sample.name, [])
        if not others or box_iou(torch.tensor([box]), torch.tensor(others)).max() < 0.5:
            others.append(box)
            found.append(suspect)
    return found
