"""A trained classifier at work."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ldsnet.batches.feed import Batch, Feed
from ldsnet.batches.pictures import Pictures
from ldsnet.data.samples import Problem, Sample
from ldsnet.metrics.classification import UNKNOWN, score_classes
from ldsnet.models.classifier import Classifier, ClassifierSpec
from ldsnet.models.inference import cast_weights, for_inference
from ldsnet.prediction import Prediction
from ldsnet.processes import ALONE, World
from ldsnet.runtime import Runtime
from ldsnet.tasks.protocol import Scored
from ldsnet.terminal import Terminal
from ldsnet.threads import spans
from ldsnet.tracing import input_of


def batch_size(model: Classifier, runtime: Runtime) -> int:
    """For inference. On a CPU, few enough images for a layer's activations to stay in cache."""
    pixels = 8 * 224**2 if runtime.on_cpu else 128 * 224**2
    return max(1, min(pixels // model.spec.view.size**2, 128 if runtime.on_cpu else 2048))


def feed_of(
    samples: Sequence[Sample], classes: list[str], world: World, runtime: Runtime, **how: Any
) -> Feed:
    """This process's share of `samples`: every image goes to one process, and none is repeated as padding."""
    number = {name: index for index, name in enumerate(classes)}
    own = samples[world.rank :: world.size]
    labels = np.array([number.get(sample.label or "", UNKNOWN) for sample in own], np.int64)
    ids = np.arange(world.rank, len(samples), world.size)
    return Feed(Pictures(own, how["view"], how.get("shelf")), labels, ids, runtime, how.get("trunk"))


def dense_inputs(
    feed: Feed, run: Callable[[Tensor], object], first_dense: nn.Module, size: int
) -> Iterator[tuple[Tensor, Batch]]:
    """The first dense layer's input, in float32, for each batch of readable images."""

    def compute(batch: Batch | None) -> tuple[Tensor, Batch] | None:
        if batch is None:
            return None
        with feed.runtime.autocast():
            return input_of(first_dense, lambda: run(batch.inputs)).flatten(1).float(), batch

    readable = feed.pictures.readable()
    batches = (readable[span].tolist() for span in spans(len(readable), size))
    return (found for found in feed.runtime.infer(feed.batch, compute, batches) if found)


class ClassifyPredictor:
    def __init__(self, model: Classifier, classes: list[str], runtime: Runtime) -> None:
        self.classes, self.runtime = classes, runtime
        self.model = for_inference(model, lambda copy: copy(copy.probe()))
        self.model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.head = self.model.head()
        # The dense layers stay in float32: bfloat16 logits have two or three digits.
        self.stack = self.head.read(runtime.device)
        cast_weights(self.model, runtime.dtype, self.head.modules)

    @staticmethod
    def restored(spec: dict[str, Any], classes: int, weights: dict[str, Tensor]) -> Classifier:
        model = Classifier(ClassifierSpec.from_json(spec), classes)
        model.load_state_dict(weights)
        return model.eval()

    def trunk(self, pixels: Tensor, top: list[str]) -> Tensor:
        with self.runtime.autocast():
            return self.model.trunk(pixels, top)

    def features(self, feed: Feed, top: list[str] | None = None) -> Iterator[tuple[Tensor, Batch]]:
        """`top` names the blocks above the feed's trunk, if it has one."""
        run = self.model if top is None else lambda inputs: self.model.from_trunk(inputs, top)
        return dense_inputs(feed, run, self.head.modules[0], batch_size(self.model, self.runtime))

    def probabilities(self, features: Tensor) -> np.ndarray:
        return (self.stack(features) / self.model.temperature).softmax(1).cpu().numpy()

    def predict(self, sources: Sequence[Any], threshold: float | None = None) -> Iterator[Prediction]:
        feed = feed_of(
            [Sample("", source) for source in sources], [], ALONE, self.runtime, view=self.model.spec.view
        )
        done = 0

        def unreadable(until: int) -> Iterator[Prediction]:
            return (Prediction(error=feed.pictures.problems[index].detail) for index in range(done, until))

        for features, batch in self.features(feed):
            for index, chances in zip(batch.ids.tolist(), self.probabilities(features), strict=True):
                yield from unreadable(index)
                best = int(chances.argmax())
                yield Prediction(None, self.classes[best], float(chances[best]), chances)
                done = index + 1
        yield from unreadable(len(sources))

    def score(
        self, samples: Sequence[Sample], protocol: str, world: World, terminal: Terminal
    ) -> Scored | None:
        feed = feed_of(samples, self.classes, world, self.runtime, view=self.model.spec.view)
        return self.score_feed(feed, None, samples, world, terminal)

    def score_feed(
        self, feed: Feed, top: list[str] | None, samples: Sequence[Sample], world: World, terminal: Terminal
    ) -> Scored | None:
        parts = []
        with terminal.progress("scoring", len(feed.ids)) as advance:
            for features, batch in self.features(feed, top):
                parts.append((batch.ids.cpu().numpy(), self.probabilities(features)))
                advance(len(features))
        return scored(parts, list(feed.pictures.problems.values()), samples, self.classes, world)


def scored(
    parts: list[tuple[np.ndarray, np.ndarray]],
    problems: list[Problem],
    samples: Sequence[Sample],
    classes: list[str],
    world: World,
) -> Scored | None:
    """The figures for every process's (ids, probabilities), whose ids index `samples`."""
    parts = [part for own in world.gather(parts) for part in own]
    problems = sorted(problem for own in world.gather(problems) for problem in own)
    if not sum(len(ids) for ids, _ in parts):
        return None
    ids, probabilities = map(np.concatenate, zip(*parts, strict=True))
    order = ids.argsort()
    seen = [samples[index] for index in ids[order]]
    number = {name: index for index, name in enumerate(classes)}
    truth = np.array([number.get(sample.label or "", UNKNOWN) for sample in seen])
    score = score_classes(probabilities[order], truth, classes)
    words = f"accuracy {score.accuracy:.1%} (95% interval {score.interval[0]:.1%} to {score.interval[1]:.1%})"
    if score.balanced_accuracy is not None and f"{score.balanced_accuracy:.1%}" != f"{score.accuracy:.1%}":
        words += f", balanced accuracy {score.balanced_accuracy:.1%}"
    if score.top5 is not None:
        words += f", top-5 error {1 - score.top5:.1%}"
    return Scored(score.as_dict(), words, {"samples": seen, "class_score": score}, problems)
