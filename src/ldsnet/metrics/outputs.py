"""What models say about images."""

from typing import NamedTuple

import numpy as np


class Detections(NamedTuple):
    """What was found in one image, in the upright image's own pixels."""

    corners: np.ndarray  # (n, 4): x1, y1, x2, y2
    labels: tuple[str, ...]
    scores: np.ndarray  # (n,)
