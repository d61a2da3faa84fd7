"""A classifier that takes gradient steps."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ldsnet.data.loading.images import decode_first
from ldsnet.models.spec import Normalise
from ldsnet.models.surgery.covering import use_matrix_products
from ldsnet.models.surgery.hooks import input_of
from ldsnet.recompute.calibration import ValidationMetrics
from ldsnet.recompute.features import FeatureStore
from ldsnet.recompute.guard import Choice, Proposer, Update, guarded, solved_again, unguarded
from ldsnet.recompute.head import choose_weights, fit_head
from ldsnet.recompute.judge import StackJudge
from ldsnet.recompute.paper import RefitConfig, paper_rule
from ldsnet.recompute.proposals import corrections, new_heads
from ldsnet.recompute.scaling import Blocks
from ldsnet.recompute.stack import Stack
from ldsnet.runtime.cache import DiskCache
from ldsnet.structures import Suspect
from ldsnet.tasks.classify.features import first_pass, gather, loader_of, test_loader
from ldsnet.tasks.classify.folded import FoldedClassifier
from ldsnet.tasks.classify.labels import Labels
from ldsnet.tasks.classify.loader import Batch, BatchLoader, Loaded
from ldsnet.tasks.classify.loss import ClassLoss, freeze_trunk
from ldsnet.tasks.classify.start import (
    autocast_is_accurate,
    channel_statistics,
    measure_rounding,
    starting_model,
)
from ldsnet.tasks.learner import EpochResult, GradientLearner, TrainContext, ValidationScore
from ldsnet.tasks.predictor import Evaluation

# A solved head is sure of nearly every training image, so the few others would steer the layers below it alone.
SOFTENING = 0.3  # of its calibrated logits, for the gradient steps to start from


class ClassifyLearner(GradientLearner):
    def __init__(self, context: TrainContext, labels: Labels) -> None:
        super().__init__(context)
        recipe, self.labels = context.recipe, labels
        self.model = self.runtime.place(starting_model(context, labels.multilabel))
        self.head = self.model.head()
        use_matrix_products(self.head.modules)
        is_pretrained = recipe.weights != "none"
        if recipe.precision is None and is_pretrained and not autocast_is_accurate(self.model, self.runtime):
            self.runtime = replace(self.runtime, precision="float32")
        self.solves_first = recipe.epochs == 0 or (recipe.refit == "guarded" and is_pretrained)
        augments = recipe.flip or recipe.shift or recipe.random_crop != "off"
        top = freeze_trunk(self.model, self.head, recipe) if recipe.epochs else None
        self.top = None if augments else top  # where it is not None, the trunk's outputs are computed once
        self.loss = ClassLoss(self.model, self.head, recipe, self.top, labels)
        cache = DiskCache(recipe.cache_gb) if recipe.epochs and self.top is None else None
        self.train, self.val = (
            loader_of(samples, labels, context, self.runtime, self.model.spec.view, cache)
            for samples in (context.train, context.val)
        )
        self.images = self.train.images, self.val.images
        self._initial_features: list[FeatureStore] = []  # of both splits, before any gradient step

    def prepare(self) -> None:
        recipe, terminal = self.recipe, self.context.terminal
        if recipe.normalize == "data":
            mean, std = channel_statistics(self.train.images, self.world)
            self.model.spec = replace(self.model.spec, mean=mean, std=std)
            self.model.normalise = Normalise(mean, std).to(self.runtime.device)
        if self.solves_first or self.top is not None or self.model.spec.branches:
            measure_rounding(self.model, self.context, self.runtime)
            folded = FoldedClassifier(self.model, self.runtime)
            self._initial_layers = folded.head.read(self.runtime.solver_device)
            trunk, features = first_pass(folded, self.top, self.context)
            for loader in (self.train, self.val):
                loader.trunk = trunk
                self._initial_features.append(gather(loader, features, self.new_store(), terminal))
            if self.model.spec.branches:
                self._standardise()
        else:
            decode_first(self.images, terminal)
        if not recipe.epochs:
            return
        if recipe.random_crop != "off" or not self.train.is_cached():
            self.train.images.unpack(terminal)
        else:
            self.train.keep_on_device()
            self.val.keep_on_device()

    def closed_form(self) -> Iterator[EpochResult]:
        if self.solves_first:
            train, val = self._initial_features
            yield self._recompute(train, val, epoch=0)

    def start_gradient_steps(self) -> None:
        if (
            self.solves_first and self.context.val
        ):  # with no validation data, nothing would make it sure again
            stack = self.head.read(self.runtime.device)
            softer = stack.layers[-1].times(SOFTENING / float(self.model.temperature))
            self.head.write(stack.with_layer(stack.last, softer))

    def recomputed_parameters(self) -> list[nn.Parameter]:
        return self.head.parameters()

    def new_parameters(self) -> list[nn.Parameter]:
        return list(self.head.modules[-1].parameters())

    def load(self, indices: np.ndarray, seed: Sequence[int]) -> Loaded | None:
        return self.train.load(indices.tolist(), self.recipe.random_crop, seed)

    def to_device(self, loaded: Loaded) -> Batch:
        return self.train.to_device(loaded)

    def new_store(self, path: Path | None = None) -> FeatureStore:
        device = self.runtime.solver_device
        return FeatureStore(
            self.head.width, device=device, class_weights=self.labels.class_weights, path=path
        )

    def end_epoch(self, captured: FeatureStore, epoch: int) -> EpochResult:
        began = time.perf_counter()
        rows = self._features(self.train) if self.recipe.refit == "paper" else captured
        second_pass = time.perf_counter() - began
        result = self._recompute(rows, self._features(self.val), epoch)
        return result._replace(seconds=result.seconds + second_pass)

    def evaluate(self, epoch: int) -> Evaluation | None:
        self._chosen_epoch = epoch
        self._val_features = self._features(self.val) if epoch else self._initial_features[1]
        probabilities = self.labels.probabilities(self._logits(self._val_features))
        return self.labels.evaluation(self.model, probabilities, self.context.val)

    def add_doubt(self) -> bool:
        # From the validation images alone, since the network has drawn the training images' features together.
        is_known = torch.from_numpy(self.labels.numbers(self.context.val) >= 0)
        if is_known.any() and self.recipe.refit == "guarded":
            known = list(compress(self.context.val, is_known.tolist()))
            features = self._read().inputs(self._val_features)[-1]
            places = (is_known.cumsum(0) - 1).to(features.device)
            rows = features.where(lambda chunk: chunk.labels >= 0)
            rows = rows.like((chunk._replace(ids=places[chunk.ids]) for chunk in rows), rows.width)
            self.model.add_familiarity(self.labels.familiarity(rows, self.labels.in_folds(known), known))
        return self.model.familiarity is not None

    def suspects(self) -> list[Suspect] | None:
        if self.recipe.refit != "guarded":
            return None
        # Tuned layers have learnt the wrong labels too, so they are used only if there are no others.
        if self._initial_features:
            stack, rows = self._initial_layers, self._with_held_out(*self._initial_features)
        else:
            stack, rows = self._read(), self._all_features
        samples = self.context.train + self.context.val if self.context.held_out else self.context.train
        inputs, data = stack.inputs(rows)[-1], self.labels.in_folds(samples)
        fit = fit_head([Blocks.of(inputs, [inputs.width], self.world, standardise=False)], data, self.world)
        return self.labels.suspects(fit.logits, data, samples)

    def test_scorer(self) -> Callable[[], float | None]:
        rows = self._features(self._test)

        def score() -> float | None:
            evaluation = self.labels.evaluation(
                self.model, self.labels.probabilities(self._logits(rows)), self.context.test
            )
            return evaluation.figures[self.labels.metric] if evaluation else None

        return score

    def solve_again(self, epoch: int, updates: Sequence[Update]) -> None:
        self.head.write(solved_again(self._read(), self._all_features, self._proposers(epoch), updates))

    @cached_property
    def _test(self) -> BatchLoader:
        return test_loader(self.train, self.context)

    @cached_property
    def _all_features(self) -> FeatureStore:
        """Under the chosen epoch's weights. This takes a pass that not every run needs."""
        train = self._features(self.train) if self._chosen_epoch else self._initial_features[0]
        return self._with_held_out(train, self._val_features)

    def _standardise(self) -> None:
        """Sets the scale of a head that reads every stage, unless it came with one."""
        network, data = self.model.network, self.labels.in_folds(self.context.train)
        if network.feature_mean.any():
            return
        widths = [tap.width for branch in self.model.spec.branches for tap in branch.taps]
        [blocks], _ = choose_weights(
            [Blocks.of(self._initial_features[0], widths, self.world)], data, self.world
        )
        network.feature_mean.copy_(blocks.mean)
        network.feature_scale.copy_(blocks.scale)
        self._initial_features = [
            store.like(
                chunk._replace(features=(chunk.features - blocks.mean) * blocks.scale) for chunk in store
            )
            for store in self._initial_features
        ]

    def _logits(self, rows: FeatureStore) -> FeatureStore:
        stack, temperature = self._read(), float(self.model.temperature)
        logits = (chunk._replace(features=stack(chunk.features) / temperature) for chunk in rows)
        return rows.like(logits, len(self.context.classes))

    def _with_held_out(self, train: FeatureStore, val: FeatureStore) -> FeatureStore:
        renumbered = (chunk._replace(ids=chunk.ids + len(self.context.train)) for chunk in val)
        return train.like(chain(train, renumbered)) if self.context.held_out else train

    def _features(self, loader: BatchLoader) -> FeatureStore:
        """A split's features under the weights as they are now."""

        def features(inputs: Tensor) -> Tensor:
            with self.runtime.autocast():
                return input_of(self.head.modules[0], lambda: self.loss.logits(inputs)).flatten(1)

        self.loss.eval()
        return gather(loader, features, self.new_store(), self.context.terminal)

    def _read(self) -> Stack:
        return self.head.read(self.runtime.solver_device)

    def _config(self, epoch: int) -> RefitConfig:
        return RefitConfig.of(self.recipe, epoch, self.labels.objective, self.world)

    def _proposers(self, epoch: int) -> list[Proposer[Stack]]:
        rules = {"paper": [paper_rule], "guarded": [corrections if epoch else new_heads], "off": []}
        return [partial(rule, config=self._config(epoch)) for rule in rules[self.recipe.refit]]

    def _recompute(self, rows: FeatureStore, val: FeatureStore, epoch: int) -> EpochResult:
        recipe, stack, proposers = self.recipe, self._read(), self._proposers(epoch)
        judge = StackJudge(val, self.labels.objective, self.world) if self.world.total(len(val)) else None
        before = judge(stack) if judge and epoch else None
        began = time.perf_counter()
        choice: Choice[Stack, ValidationMetrics]
        if recipe.refit == "paper" or (epoch == 0 and not judge):
            choice = unguarded(stack, rows, proposers, judge or (lambda _: None))
        elif judge:
            choice = guarded(stack, rows, proposers, judge, self._beats, before)
        else:  # with nothing to judge by, no correction is risked
            choice = Choice(stack, (), None)
        self.head.write(choice.layers)
        seconds = time.perf_counter() - began
        if choice.metrics and (recipe.keep == "best" or recipe.refit == "guarded"):
            self.model.temperature.fill_(choice.metrics.temperature)
        if judge:
            self.labels.set_thresholds(self.model, self._logits(val))
        before = None if recipe.refit == "off" else before
        return EpochResult(
            choice.metrics and self._score(choice.metrics),
            before and self._score(before),
            choice.updates,
            seconds,
        )

    def _beats(self, new: ValidationMetrics, best: ValidationMetrics, _: ValidationMetrics) -> bool:
        return self._score(new).selection_key > self._score(best).selection_key

    def _score(self, metrics: ValidationMetrics) -> ValidationScore:
        key = (-metrics.loss,) if self.context.held_out else (round(metrics.accuracy, 12), -metrics.loss)
        return ValidationScore(metrics.accuracy, metrics.loss, key)
