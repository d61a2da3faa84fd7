"""Tiny image files and folders for the tests of the data layer."""

import io
import zlib

from PIL import Image


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def picture(key):
    """A PNG file's bytes, different for each key."""
    colour = tuple(zlib.crc32(str(key).encode()).to_bytes(4)[:3])
    return encoded(Image.new("RGB", (4, 3), colour))


def make(root, *names):
    """Write a different picture under each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(picture(name))
    return root


def labels(dataset):
    """{split: {name: label}}"""
    return {split: {sample.name: sample.label for sample in part} for split, part in dataset.splits.items()}


def problems(dataset):
    return [(problem.kind, problem.file) for problem in dataset.problems]
