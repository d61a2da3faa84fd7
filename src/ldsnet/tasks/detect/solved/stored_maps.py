"""The backbone's maps of each view of each image, computed once while its weights stay as they are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldsnet.data.loading.images import ImageDataset
from ldsnet.models.detection.solved import SolvedDetector
from ldsnet.runtime.cache import DiskCache
from ldsnet.tasks.detect.batches import load_batch
from ldsnet.tasks.detect.solved.augment import zoomed
from ldsnet.tasks.learner import TrainContext


class ImageMaps(NamedTuple):
    """One image, as the head reads it."""

    number: int  # in its `ImageDataset`
    size: tuple[int, int]  # height and width
    maps: list[Tensor]
    truth: dict[str, Tensor]


class LoadedView(NamedTuple):
    number: int
    key: tuple[str, int]
    size: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    arrays: list[np.ndarray]  # the maps' bytes or, if not `is_stored`, the pixels
    is_stored: bool


class StoredMaps:
    """View 0 is the image itself. The others are zoomed, and the odd ones mirrored if the run may flip.

    Maps for which the disk has no room are computed again, to the same values.
    """

    def __init__(self, model: SolvedDetector, numbers: dict[str, int], context: TrainContext) -> None:
        self.model, self.numbers, self.context = model, numbers, context
        self.cache, self._checksum = DiskCache(context.recipe.cache_gb), self._backbones_checksum()

    def of(
        self, images: ImageDataset, what: str, step: int = 1, views: Sequence[int] = (0,)
    ) -> Iterator[ImageMaps]:
        """Every `step`-th readable image, in each of these views. `what` names the progress bar."""
        self.model.eval()
        if (checksum := self._backbones_checksum()) != self._checksum:
            self.cache, self._checksum = DiskCache(self.context.recipe.cache_gb), checksum
        wanted = [(index, view) for index in images.readable()[::step].tolist() for view in views]
        found = self.context.runtime.infer(
            lambda each: self.load(images, *each),
            lambda loaded: self.placed(loaded) if loaded else None,
            wanted,
        )
        with self.context.terminal.progress(what, len(wanted)) as advance:
            for image in filter(None, found):
                yield image
                advance(1)

    def load(self, images: ImageDataset, index: int, view: int) -> LoadedView | None:
        """None if the image cannot be read. Threads call this at once."""
        key, recipe = (images.samples[index].name, view), self.context.recipe
        stored = [self.cache.get((*key, part)) for part in range(3 + len(self.model.stages))]
        if len(parts := [part for part in stored if part is not None]) == len(stored):
            return LoadedView(index, key, parts[0], parts[1], parts[2], parts[3:], is_stored=True)
        batch = load_batch(images, [index], self.numbers, np.array([recipe.flip and view % 2]))
        if batch is None:
            return None
        [pixels], [truth] = batch.pixels, batch.truth
        if view:
            random = np.random.default_rng([recipe.seed, self.context.world.rank, index, view])
            pixels, truth = zoomed(pixels, truth, recipe.zoom, random)
        size = np.array(pixels.shape[:2])
        return LoadedView(index, key, size, truth["boxes"], truth["labels"], [pixels], is_stored=False)

    @torch.no_grad()
    def placed(self, loaded: LoadedView) -> ImageMaps:
        """On the device, with its maps computed if they were not stored."""
        runtime, model = self.context.runtime, self.model
        if loaded.is_stored:
            maps = [runtime.send(each).view(runtime.dtype) for each in loaded.arrays]
        else:
            with runtime.autocast():
                computed = model.image_maps(runtime.send(loaded.arrays[0][None]))
            maps = [each.to(runtime.dtype).contiguous() for each in computed]
            as_bytes = [each.view(torch.uint8).cpu().numpy() for each in maps]  # NumPy has no bfloat16
            for part, array in enumerate([loaded.size, loaded.boxes, loaded.labels, *as_bytes]):
                self.cache.put((*loaded.key, part), array)
        truth = {"boxes": runtime.send(loaded.boxes), "labels": runtime.send(loaded.labels)}
        return ImageMaps(loaded.number, tuple(loaded.size.tolist()), maps, truth)

    def _backbones_checksum(self) -> list[float]:
        weights = self.model.network.state_dict().values()
        return torch.stack([each.float().square().sum() for each in weights]).tolist()
