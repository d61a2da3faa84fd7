"""One gradient step, over its parts and over the processes."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldsnet.errors import InputError
from ldsnet.models.compiled import compile_blocks
from ldsnet.recompute.features import FeatureStore
from ldsnet.runtime.kernels import sound_kernels
from ldsnet.runtime.memory import if_out_of_memory
from ldsnet.runtime.threads import cores, in_order
from ldsnet.tasks.learner import GradientLearner
from ldsnet.training.schedule import Schedule, optimizer_for


class Step(NamedTuple):
    number: int  # over the whole run
    parts: list[Any]  # this process's images, loaded; none if it has none in this step


class Stepper:
    def __init__(self, learner: GradientLearner, schedule: Schedule) -> None:
        self.learner, self.schedule = learner, schedule
        self.recipe, self.runtime, self.world = learner.recipe, learner.runtime, learner.world
        self.optimizer = optimizer_for(learner.model, learner.new_parameters(), self.recipe)
        self.scaler = torch.amp.GradScaler(
            self.runtime.device.type, enabled=self.runtime.precision == "float16"
        )
        self.loss: nn.Module = learner.loss
        if self.recipe.compile:
            sizes = np.diff(schedule.cuts[self.world.rank])[:-1]  # an epoch's odd last batch is not worth it
            compile_blocks(
                learner.model, {len(p) for size in set(sizes) for p in self._parts(np.arange(size))}
            )
        if self.world.size > 1:
            skips = self.recipe.stochastic_depth > 0 or any(self.world.all_gather_object(self._dry_run()))
            self.loss = nn.parallel.DistributedDataParallel(learner.loss, find_unused_parameters=skips)
            # DDP regroups its sums after one backward pass, so a resumed run's first step would round differently.
            self._dry_run()

    def loaded(self, batches: Iterable[tuple[int, np.ndarray]]) -> Iterator[Step]:
        """Each numbered batch in its parts, made ready ahead of time where that does not take the model's cores."""

        def load(numbered: tuple[int, np.ndarray]) -> Step:
            number, indices = numbered
            seed, pieces = (self.recipe.seed, number, self.world.rank), enumerate(self._parts(indices))
            parts = (self.learner.load(piece, (*seed, at)) for at, piece in pieces if len(piece))
            return Step(number, [part for part in parts if part is not None])

        workers = min(cores() // 4, 8) if self.runtime.on_cpu else min(cores(), 16)
        return in_order(load, batches, workers) if workers else map(load, batches)

    def take(self, step: Step, captured: FeatureStore | None) -> Tensor:
        """Steps, and returns this process's share of the batch's mean loss without waiting for the device."""
        torch.manual_seed(
            int(np.random.SeedSequence([self.recipe.seed, step.number, self.world.rank]).generate_state(1)[0])
        )
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate(step.number)
        images = self.schedule.images(step.number)
        # A process with no image must still take part in averaging the gradients.
        parts = [self.learner.to_device(part) for part in step.parts or [self._any_images()]]
        total = torch.zeros((), device=self.runtime.device)
        for part in parts:
            share = len(part.ids) / images if step.parts else 0.0
            waits = self.world.size > 1 and part is not parts[-1]
            with self._explaining_failures(), self.loss.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss = self._forward(part, captured if step.parts else None) * share
                self.scaler.scale(loss * self.world.size).backward()
            total += loss.detach()
        self._update()
        return total

    def _update(self) -> None:
        if self.recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.learner.model.parameters(), self.recipe.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def _forward(self, batch: Any, captured: FeatureStore | None) -> Tensor:
        with self.runtime.autocast(), sound_kernels(self.runtime.device, self.recipe.deterministic):
            return self.loss(batch, captured)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """Names the option to change. Smaller parts would change what batch norm sees, so the user decides."""
        recipe, advice = self.recipe, "a smaller --image-size or --model"
        own = np.arange(math.ceil(recipe.batch_size / self.world.size))
        if len(self._parts(own, 2 * recipe.accumulate)) > len(self._parts(own)):
            advice = f"--accumulate {2 * recipe.accumulate}, which runs each batch in parts, or {advice}"
        try:
            with if_out_of_memory(f"start a new run with {advice}"):
                yield
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "a batch norm is left with one value a batch; raise --batch-size or --image-size."
            ) from None
        except RuntimeError as error:
            kernel, found, _ = str(error).partition(" does not have a deterministic implementation")
            if not found:
                raise
            raise InputError(
                f"{recipe.model} needs {kernel}, which is not deterministic; "
                "leave out --deterministic, or choose another --model."
            ) from None

    def _parts(self, indices: np.ndarray, most: int | None = None) -> list[np.ndarray]:
        smallest = 1 if self.recipe.freeze_norms else 2  # batch norm cannot train on one image
        return np.array_split(indices, max(1, min(most or self.recipe.accumulate, len(indices) // smallest)))

    def _any_images(self) -> Any:
        while len(readable := self.learner.images[0].readable()):  # each try that fails rules two out
            if (loaded := self.learner.load(readable[:2], (0,))) is not None:
                return loaded
        raise InputError("none of the training images can be read; ldsnet check says why.")

    def _dry_run(self) -> bool:
        """A pass that leaves no trace. Returns whether some weight that trains got no gradient."""
        buffers = [buffer.clone() for buffer in self.loss.buffers()]
        self.loss.train()
        with self._explaining_failures():
            self._forward(self.learner.to_device(self._any_images()), None).backward()
        skipped = any(weight.requires_grad and weight.grad is None for weight in self.loss.parameters())
        self.optimizer.zero_grad()
        for buffer, before in zip(self.loss.buffers(), buffers, strict=True):
            buffer.copy_(before)
        return skipped
