"""The one sample type that every reader yields."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

TaskName = Literal["classify", "detect"]


class Packed(Protocol):
    """An image that is no file of its own: a Parquet cell, or a row of a built-in data set."""

    def read(self) -> bytes:
        """The bytes that an image file would hold. Thread-safe, and quick when read in stored order."""


# A path is a plain string, because a million Path objects cost seconds and a gigabyte.
Source = str | Packed


@dataclass(frozen=True, slots=True)
class Boxes:
    """The objects in one image, in the upright image's own pixels: 0-based, with x2 - x1 the width."""

    corners: np.ndarray  # (n, 4) float64: x1, y1, x2, y2
    labels: tuple[str, ...]
    # (n,) bool. Neither a positive nor a mistake to find: VOC's difficult, COCO's crowds, MOT's distractors.
    ignored: np.ndarray
    crowd: np.ndarray  # (n,) bool. A region of many objects; always also ignored.
    # (n,) bool, or None for none. Also ignored, yet a mistake to find: MOT's vehicles and occluders.
    clutter: np.ndarray | None = None


class Sample(NamedTuple):
    """One image with its truth: a label to classify, or boxes to detect."""

    name: str  # what users call it, unique in its data set: usually the path below the data's folder
    source: Source
    label: str | None = None
    boxes: Boxes | None = None
    size: tuple[int, int] | None = None  # upright width and height, set by the readers of boxes
    group: str | None = None  # samples of one group (a video, a set of copies) stay in one split
    id: int | str | None = None  # the label file's own id for the image, which COCO results repeat


class Problem(NamedTuple):
    """Something wrong with the data that does not prevent training."""

    kind: str  # a few fixed words to count by, such as "unreadable image"
    file: str
    detail: str = ""


@dataclass
class Dataset:
    """What was read. Splits are called train, val and test; data with no splits is all train."""

    task: TaskName
    format: str  # in words, such as "class folders"
    classes: list[str]  # sorted
    splits: dict[str, list[Sample]]  # never an empty list
    problems: list[Problem] = field(default_factory=list)
    passed_over: int = 0  # files that are neither images nor labels
    protocol: str = "voc12"  # the scoring rules that belong to a format of boxes
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's own id for each class


@dataclass(frozen=True)
class ReadOptions:
    """What users can say when the files alone are ambiguous. Each is the command's option of that name."""

    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    images: str | None = None  # the folder where the images lie
