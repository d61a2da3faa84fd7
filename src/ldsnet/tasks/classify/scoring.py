"""A classifier's probabilities, from every process, as figures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ldsnet.data.samples import Problem, Sample
from ldsnet.metrics.classification import UNKNOWN, score_classes
from ldsnet.tasks.protocol import Scored, pooled

if TYPE_CHECKING:
    from ldsnet.processes import World


def class_numbers(samples: Sequence[Sample], classes: list[str]) -> np.ndarray:
    number = {name: index for index, name in enumerate(classes)}
    return np.array([number.get(sample.label or "", UNKNOWN) for sample in samples], np.int64)


def scored(
    parts: list[tuple[np.ndarray, np.ndarray]],
    problems: list[Problem],
    samples: Sequence[Sample],
    classes: list[str],
    world: "World | None",
) -> Scored | None:
    """parts: this process's (ids, probabilities), whose ids index `samples`."""
    parts = pooled(parts, world)
    if not sum(len(ids) for ids, _ in parts):
        return None
    ids, probabilities = map(np.concatenate, zip(*parts, strict=True))
    order = ids.argsort()
    seen = [samples[index] for index in ids[order]]
    score = score_classes(probabilities[order], class_numbers(seen, classes), classes)
    words = f"accuracy {score.accuracy:.1%} (95% interval {score.interval[0]:.1%} to {score.interval[1]:.1%})"
    if score.balanced_accuracy is not None and f"{score.balanced_accuracy:.1%}" != f"{score.accuracy:.1%}":
        words += f", balanced accuracy {score.balanced_accuracy:.1%}"
    if score.top5 is not None:
        words += f", top-5 error {1 - score.top5:.1%}"
    return Scored(
        score.as_dict(), words, {"samples": seen, "class_score": score}, sorted(pooled(problems, world))
    )
