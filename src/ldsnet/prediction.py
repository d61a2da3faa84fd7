"""What `predict` gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

UNREADABLE = "unreadable: "  # in a CSV, opens the reason that stands in place of a confidence


class Box(NamedTuple):
    """One object, in the upright image's own pixels: 0-based, with x2 - x1 the width."""

    label: str
    confidence: float
    x1: float
    y1: float
    x2: float
    y2: float


@dataclass
class Prediction:
    """The model on one image. A detector's label and confidence are those of its surest box."""

    path: str | None = None  # None for an image that was not given as a file
    label: str | None = None
    confidence: float | None = None
    probabilities: np.ndarray | None = field(
        default=None, repr=False
    )  # a classifier's, in its classes' order
    boxes: list[Box] = field(default_factory=list)  # a detector's, the surest first
    error: str | None = None  # why the image could not be read
