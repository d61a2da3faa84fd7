"""Thumbnails that lie inside the page."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ldsnet.data.decode import decode
from ldsnet.data.samples import Sample
from ldsnet.errors import UnreadableImage

TINY = 64  # pixels on the longer side; JPEG's blocks would be most of what such an image shows


class Picture(NamedTuple):
    uri: str
    width: int  # of the full upright image, in whose pixels boxes are given
    height: int
    tiny: bool


def thumbnails(samples: Sequence[Sample], side: int) -> list[Picture | None]:
    """Each image at no more than `side` pixels, or None where it can no longer be read."""
    # Pillow decodes outside the interpreter's lock, and a phone's photo takes a while even in draft.
    with ThreadPoolExecutor(max_workers=4) as pool:
        return list(pool.map(lambda sample: _thumbnail(sample, side), samples))


def _thumbnail(sample: Sample, side: int) -> Picture | None:
    try:
        image = decode(sample.source, at_least=side)
    except UnreadableImage:
        return None
    width, height = image.info["full_size"]
    image.thumbnail((side, side))
    tiny = max(image.size) <= TINY
    kind = "png" if tiny else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=78)
    return Picture(
        f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}", width, height, tiny
    )
