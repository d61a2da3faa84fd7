"""A classifier's inputs: pixels, or what its frozen layers make of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldsnet.batches.pictures import Pictures
from ldsnet.batches.views import Square
from ldsnet.runtime import Runtime
from ldsnet.scratch import Shelf
from ldsnet.threads import spans

RESIDENT_BYTES = {"cuda": 4 * 2**30}  # otherwise a quarter of a gigabyte


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    ids: Tensor


class Trunk(NamedTuple):
    """Frozen layers, and the shelf on which their outputs are kept by image name."""

    run: Callable[[Tensor], Tensor]
    shelf: Shelf


class Feed:
    """Batches of one split, on the device. labels and ids have an entry for each of the pictures."""

    def __init__(
        self,
        pictures: Pictures,
        labels: np.ndarray,
        ids: np.ndarray,
        runtime: Runtime,
        trunk: Trunk | None = None,
    ) -> None:
        self.pictures, self.labels, self.ids, self.runtime, self.trunk = pictures, labels, ids, runtime, trunk
        self._resident: Tensor | None = None

    def batch(self, indices: Sequence[int], crop: str = "off", seed: Sequence[int] = ()) -> Batch | None:
        """Those of the images that can be read; None if none can."""
        inputs: Tensor | None
        if crop != "off":
            assert isinstance(self.pictures.view, Square)
            view = partial(self.pictures.view.at_random, kind=crop, random=np.random.default_rng(seed))
            inputs, kept = self._stacked(*self.pictures.take(indices, view))
        elif self._resident is not None:
            inputs, kept = self._resident[self.runtime.send(self._places[indices])], list(indices)
        elif self.trunk is None:
            inputs, kept = self._stacked(*self.pictures.take(indices))
        else:
            inputs, kept = self._activations(indices, self.trunk)
        if inputs is None:
            return None
        return Batch(inputs, self.runtime.send(self.labels[kept]), self.runtime.send(self.ids[kept]))

    def settle(self) -> None:
        """Moves a small split to the device for good. Its unreadable images must be known by now."""
        readable = self.pictures.readable()
        first = self.batch(readable[:1].tolist())
        if first is None or len(readable) * first.inputs.nbytes > RESIDENT_BYTES.get(
            self.runtime.device.type, 2**28
        ):
            return
        batches = [self.batch(readable[span].tolist()) for span in spans(len(readable), 1024)]
        inputs = torch.cat([batch.inputs for batch in batches if batch])
        if len(inputs) == len(readable):
            self._places = np.zeros(len(self.labels), np.int64)
            self._places[readable] = np.arange(len(readable))
            self._resident = inputs

    def _stacked(self, arrays: list[np.ndarray], kept: list[int]) -> tuple[Tensor | None, list[int]]:
        return self.runtime.send(np.stack(arrays)) if kept else None, kept

    def _activations(self, indices: Sequence[int], trunk: Trunk) -> tuple[Tensor | None, list[int]]:
        samples = self.pictures.samples
        found = {index: trunk.shelf.get(samples[index].name) for index in indices}
        pixels, new = self._stacked(*self.pictures.take([i for i, array in found.items() if array is None]))
        if pixels is not None:
            with torch.no_grad():
                # NumPy has no bfloat16, so the bits travel as bytes, with the channels last.
                outputs = _channels_last(trunk.run(pixels).to(self.runtime.dtype))
            for index, array in zip(new, outputs.contiguous().view(torch.uint8).cpu().numpy(), strict=True):
                found[index] = array
                trunk.shelf.put(samples[index].name, array)
        kept = {index: array for index, array in found.items() if array is not None}
        if not kept:
            return None, []
        inputs = self.runtime.send(np.stack(list(kept.values()))).view(self.runtime.dtype)
        return inputs.movedim(-1, 1) if inputs.ndim == 4 else inputs, list(kept)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1) if maps.ndim == 4 else maps
