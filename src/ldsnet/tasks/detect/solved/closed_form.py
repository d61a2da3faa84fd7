"""A detector's whole head, solved layer by layer on the maps of a frozen backbone."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ldsnet.data.loading.images import ImageDataset
from ldsnet.models.detection.solved import SolvedDetector
from ldsnet.models.surgery.find_head import Head
from ldsnet.recompute.features import FeatureStore
from ldsnet.recompute.stack import Dense, Stack
from ldsnet.tasks.detect.solved import layers
from ldsnet.tasks.detect.solved.stored_maps import ImageMaps, StoredMaps
from ldsnet.tasks.detect.solved.targets import (
    ANY_CELLS,
    NEAR,
    OVERLAPPING,
    TARGETS,
    RegionScores,
    Sampled,
    matched,
    sample_cells,
    sample_regions,
)
from ldsnet.tasks.learner import TrainContext

# How sharply hidden units tell shifts and sizes apart, and the least nearness or overlap that they answer to.
CELL_SHARPNESS, LEAST_NEARNESS = torch.tensor([5, 5, 1.5, 1.5]), 0.01
REGION_SHARPNESS, LEAST_OVERLAP = torch.tensor([6, 6, 3.5, 3.5]), 0.2
PCA_IMAGES = 300  # over all processes

Rows = tuple[Tensor, Tensor, Tensor]  # one image's features, labels and targets


class ClosedForm(NamedTuple):
    model: SolvedDetector
    maps: StoredMaps
    context: TrainContext

    def solve(self, images: ImageDataset) -> None:
        self._solve_projections(images)
        self._solve_cells(images)
        rows, model = self.region_rows([images]), self.model
        units = model.region_hidden.out_features
        hidden = layers.hidden_layer(rows, units, LEAST_OVERLAP, REGION_SHARPNESS, self.context.world)
        _write(model.region_hidden, hidden)
        self.solve_outputs(layers.through(hidden, rows))

    def solve_outputs(self, rows: FeatureStore) -> None:
        """The last layers alone, from regions' box features."""
        model, world = self.model, self.context.world
        scores = RegionScores(model.classes.out_features).targets
        _write(model.classes, layers.score_layer(rows, scores, world))
        offsets = self._offset_layer(rows, OVERLAPPING)
        _write(model.refiner, offsets)
        _write(model.boxes, offsets)

    def region_rows(self, splits: Sequence[ImageDataset], hidden: bool = False) -> FeatureStore:
        """What the regions' hidden layer reads or, with `hidden`, gives."""
        model = self.model

        def rows(image: ImageMaps) -> Rows:
            features = model.features(image.maps)
            regions = matched(sample_regions(model, features, image.size, image.truth), image.truth)
            describe = model.box_features if hidden else model.region_rows
            return describe(features, regions.places, image.size), regions.labels, regions.targets

        layer = model.region_hidden
        return self.store(
            layer.out_features if hidden else layer.in_features, TARGETS, rows, splits, "regions"
        )

    def _solve_projections(self, images: ImageDataset) -> None:
        """On cells that lie mostly on objects, so that the channels which are kept describe those."""
        model, world = self.model, self.context.world

        def rows(image: ImageMaps) -> Rows:
            height, width = image.maps[0].shape[:2]
            sampled = sample_cells(model, (height, width), image.truth)
            sampled = Sampled(*(part[: -ANY_CELLS * 3 // 4] for part in sampled))
            y, x = sampled.places // width, sampled.places % width
            parts = [each[y * len(each) // height, x * each.shape[1] // width].float() for each in image.maps]
            return torch.cat(parts, 1), sampled.labels, sampled.targets

        channels = [stage.channels for stage in model.stages]
        step = max(1, world.total(len(images.samples)) // PCA_IMAGES)
        sample = layers.some_rows(self.store(sum(channels), TARGETS, rows, [images], "channels", step), world)
        projected = []
        parts = sample.features.split(channels, 1)
        stages: Iterable[Any] = zip(model.norms, model.projections, parts, strict=True)
        for norm, module, raw in stages:
            norm.fit(raw)
            part = norm(raw.to(norm.mean.device)).to(raw.device)
            layer = layers.principal_components(part, module.out_features, whiten=False)
            _write(module, layer)
            projected.append(layer(part))
        whole = torch.cat(projected, 1)
        _write(model.narrow, layers.principal_components(whole, model.narrow.out_features, whiten=True))

    def _solve_cells(self, images: ImageDataset) -> None:
        model, world = self.model, self.context.world

        def cell_rows(image: ImageMaps) -> Rows:
            cells = sample_cells(model, image.maps[0].shape, image.truth)
            return model.cell_rows(model.features(image.maps), cells.places), cells.labels, cells.targets

        rows = self.store(model.cell_hidden.in_features, TARGETS, cell_rows, [images], "proposals")
        units = model.cell_hidden.out_features
        hidden = layers.hidden_layer(rows, units, LEAST_NEARNESS, CELL_SHARPNESS, world)
        _write(model.cell_hidden, hidden)
        rows = layers.through(hidden, rows)
        _write(model.nearness, layers.score_layer(rows, lambda chunk: chunk.targets[:, 4:], world))
        _write(model.cell_boxes, self._offset_layer(rows, NEAR))

    def _offset_layer(self, rows: FeatureStore, least: float) -> Dense:
        blank = Dense(torch.zeros(4, rows.width, device=rows.device), torch.zeros(4, device=rows.device))
        return layers.offset_layer(blank, rows, least, layers.OUTPUT_STRENGTH, self.context.world)

    def store(
        self,
        width: int,
        targets: int,
        rows_of: Callable[[ImageMaps], Rows],
        splits: Sequence[ImageDataset],
        what: str,
        step: int = 1,
    ) -> FeatureStore:
        """The rows of every `step`-th image."""
        runtime = self.context.runtime
        store = FeatureStore(width, targets, device=runtime.solver_device)
        for images in splits:
            for image in self.maps.of(images, what, step):
                with torch.no_grad(), runtime.autocast():
                    rows, labels, wanted = rows_of(image)
                store.append(rows, labels, torch.full_like(labels, image.number), wanted)
        return store


def _write(module: nn.Linear, layer: Dense) -> None:
    Head((module,)).write(Stack((layer,)))
