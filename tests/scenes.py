"""Small made-up data sets that a tiny network can learn in a second or two."""

import csv
import os
import subprocess
import sys

import numpy as np
from PIL import Image, ImageDraw

from ldsnet.structures import Boxes, Sample

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (50, 60, 230)}
TINY = {"model": "lds1b_resnet8", "width": 4, "image_size": 16, "batch_size": 8, "epochs": 2, "quiet": True}
TINY_DETECTOR = {"model": "plain_resnet8", "width": 4, "image_size": 48, "epochs": 1, "quiet": True}
SOLVED = TINY_DETECTOR | {"width": 8, "image_size": 64, "epochs": 0, "holdout": 0.2}


def colour_folders(root, each=12, names=tuple(COLOURS), seed=0):
    """A folder for each class, of noisy pictures in its colour and of several shapes."""
    random = np.random.default_rng(seed)
    for name, colour in zip(names, COLOURS.values(), strict=False):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = random.normal(random.normal(colour, 25), 40, (*random.integers(18, 30, 2), 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{number:03}.png")
    return root


def one_box(side, size=(1200, 900)):
    """The samples of a data set of one image, with one square box."""
    boxes = Boxes(np.array([[0.0, 0, side, side]]), ("thing",), np.zeros(1, bool), np.zeros(1, bool))
    return [Sample("a", "a.jpg", boxes=boxes, size=size)]


def box_table(root, images=12, names=("red", "blue"), seed=0):
    """Coloured rectangles on noise with a table of their boxes. The first image has none."""
    random = np.random.default_rng(seed)
    root.mkdir(parents=True, exist_ok=True)
    rows = [("path", "label", "x1", "y1", "x2", "y2"), ("000.png", "", "", "", "", "")]
    for number in range(images):
        image = Image.fromarray(random.integers(90, 140, (64, 96 - number % 3 * 8, 3), np.uint8))
        for side, (name, colour) in enumerate(zip(names, COLOURS.values(), strict=False) if number else ()):
            x, y = 40 * side + random.integers(0, 14), random.integers(0, 34)
            width, height = random.integers(16, 26, 2)
            ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), colour)
            rows.append((f"{number:03}.png", name, x, y, x + width, y + height))
        image.save(root / f"{number:03}.png")
    with (root / "boxes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return root


def bitmaps(root, boxes):
    """Thirty BMP files, which have the same bytes under any version of any library, as stored runs need."""
    rows = [("path", "label", "x1", "y1", "x2", "y2")]
    for number in range(30):
        name, colour = list(COLOURS.items())[number % 3]
        image = Image.new("RGB", (72, 64), (100 + number, 110, 120))
        image.paste(colour, box := (number, 8, number + 30, 50))
        (root / name).mkdir(parents=True, exist_ok=True)
        image.save(root / name / f"{number}.bmp")
        rows.append((f"{name}/{number}.bmp", name, *box))
    if boxes:
        (root / "boxes.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return root


def flags(options):
    """Keywords of `train` as its command line."""
    words = []
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return words


def python(*words, **environment):
    """Another Python process, run to its end."""
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=280)


def weights_of(run):
    from safetensors.torch import load_file

    return load_file(f"{run}/model.safetensors")


def assert_same_weights(one, other):
    one, other = weights_of(one), weights_of(other)
    assert one.keys() == other.keys()
    assert [name for name in one if not one[name].equal(other[name])] == []
