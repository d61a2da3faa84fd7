"""The detector's recipes on small data sets, beside the Faster R-CNN that starts from noise."""

import csv
from itertools import cycle
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import tensor
from torchvision.ops import box_iou

from benchmarks.scale import distinct
from benchmarks.timing import Row, data, fetch, ldsnet, read_json
from ldsnet.data.read import read

SETS = ("aquarium", "neu-det", "chess")
LIGHT, LIGHT_NAME = ("--detector", "light"), "`--detector light`"
BACKBONES = ("resnet18.tv_in1k", "convnext_tiny.fb_in22k", "mobilenetv4_conv_small.e2400_r224_in1k")
# Each with the speed-up that it aims at.
RECIPES = {"`--epochs 0`": (("--epochs", 0), 4), "default": ((), 1), "small": (("--recipe", "small"), None)}
HEADER = ("path", "label", "x1", "y1", "x2", "y2", "split")


class Result(NamedTuple):
    seconds: float  # the whole process, which scores the test images too
    map50: float
    map: float

    def __str__(self):
        return f"mAP50 {self.map50:.3f}, mAP {self.map:.3f}"


def trained(out, source, *words):
    done = ldsnet("train", source, *words, "--out", out, "--quiet")
    test = read_json(out / "run.json")["results"]["test"]
    return Result(done.seconds, test.get("map50", test["map"]), test["map"])


def beside_light(job, ours, light, target):
    return Row(job, ours.seconds, LIGHT_NAME, light.seconds, target, f"{ours}; theirs {light}")


def recipes(work):
    for backbone in BACKBONES:
        fetch(backbone)
    light = [trained(work / "light" / name, data(f"suite/{name}"), *LIGHT) for name in SETS]
    for number, (recipe, (words, target)) in enumerate(RECIPES.items()):
        results = []
        for name, theirs in zip(SETS, light, strict=True):
            results.append(trained(work / str(number) / name, data(f"suite/{name}"), *words))
            yield beside_light(f"detector, {recipe}, {name}", results[-1], theirs, None)
        means = (Result(*map(mean, zip(*each, strict=True))) for each in (results, light))
        yield beside_light(f"detector, {recipe}, mean of three", *means, target)
    runs = [work / run / "aquarium" for run in (str(list(RECIPES).index("small")), "light")]
    for cache in ("an empty cache", "its graph cached"):
        small, theirs = (
            ldsnet(
                "predict", run, data("suite/aquarium"), "--quiet", LDSNET_CACHE=str(work / "graphs")
            ).seconds
            for run in runs
        )
        yield Row(f"detector, small, `predict` on aquarium, with {cache}", small, LIGHT_NAME, theirs, 2)
    ours, theirs = trained(work / "bccd", data("bccd")), trained(work / "light/bccd", data("bccd"), *LIGHT)
    yield beside_light("detector, default, BCCD", ours, theirs, 1)


def accurate(work):
    results = []
    for name in SETS:
        results.append(trained(work / "accurate" / name, data(f"suite/{name}"), "--recipe", "accurate"))
        yield Row(f"detector, accurate, {name}", results[-1].seconds, note=str(results[-1]))
    means = Result(*map(mean, zip(*results, strict=True)))
    yield Row("detector, accurate, mean of three", means.seconds, note=str(means))


def write_table(folder, table):
    with (folder / "boxes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *table])
    return folder


def mosaics(work):
    """Chess boards, six by six, beside the same boards one by one. Neither has images held out."""
    folder, table = work / "mosaics", []
    folder.mkdir()
    for split, samples in read(data("suite/chess")).splits.items():
        width, height = samples[0].size
        for start in range(0, len(samples), 36):
            name, image = f"{split}-{start}.jpg", Image.new("RGB", (6 * width, 6 * height), "grey")
            for place, sample in enumerate(samples[start : start + 36]):
                origin = place % 6 * width, place // 6 * height
                image.paste(Image.open(sample.source), origin)
                pairs = zip(sample.boxes.labels, sample.boxes.corners + origin * 2, strict=True)
                table += [(name, label, *corners, split) for label, corners in pairs]
            image.save(folder / name, quality=95)
    # COCO's rules would count only 100 pawns in a mosaic.
    words = "--epochs", 0, "--holdout", 0, "--protocol", "voc12"
    ours = trained(work / "tiled", write_table(folder, table), *words)
    single = trained(work / "single", data("suite/chess"), *words)
    note = f"mAP50 {ours.map50:.3f}; theirs {single.map50:.3f}"
    yield Row(
        "detector, `--epochs 0`, mosaics of 36 chess boards",
        ours.seconds,
        "single boards",
        single.seconds,
        note=note,
    )


def doubtful_boxes(work, name):
    """A twentieth of the training boxes are removed or renamed."""
    dataset, random = read(data(f"suite/{name}")), np.random.default_rng(0)
    folder, table, spoilt = work / f"spoilt-{name}", [], []
    folder.mkdir()
    for number, sample in enumerate(dataset.splits["train"]):
        path = f"{number}.jpg"
        (folder / path).symlink_to(sample.source)
        for label, corners in zip(sample.boxes.labels, sample.boxes.corners.tolist(), strict=True):
            if random.random() < 0.05:
                spoilt.append((path, corners))
                if random.random() < 0.5:
                    continue
                label = random.choice([other for other in dataset.classes if other != label])
            table.append((path, label, *corners, "train"))
    words = "--epochs", 0, "--holdout", 0, "--out", folder / "run", "--quiet"
    done = ldsnet("train", write_table(folder, table), *words)
    with (folder / "run/suspects.csv").open(encoding="utf-8-sig") as file:
        first = list(csv.DictReader(file))[: len(spoilt)]

    def is_among_first(path, corners):
        boxes = [
            [float(row[f"suggested_{key}"]) for key in HEADER[2:6]] for row in first if row["path"] == path
        ]
        return bool(boxes) and bool(box_iou(tensor([corners]), tensor(boxes)).max() > 0.3)

    found = sum(is_among_first(*each) for each in spoilt)
    note = f"{found} of the {len(spoilt)} are among the first {len(spoilt)} suspects"
    yield Row(f"detector, `--epochs 0`, {name} with a twentieth of the boxes spoilt", done.seconds, note=note)


def growth(work):
    samples = read(data("suite/neu-det")).splits["train"]
    for count in (200, 2000):
        folder, table = work / str(count), []
        folder.mkdir()
        for number, sample in zip(range(count), cycle(samples[::2])):
            (folder / f"{number}.jpg").write_bytes(distinct(Path(sample.source).read_bytes(), number))
            pairs = zip(sample.boxes.labels, sample.boxes.corners, strict=True)
            table += [(f"{number}.jpg", label, *corners, "train") for label, corners in pairs]
        words = "--recipe", "small", "--epochs", 1, "--views", 1, "--out", folder / "run", "--quiet"
        done = ldsnet("train", write_table(folder, table), *words)
        yield Row(
            f"a small detector on {count:,} photos", done.seconds, note=f"peak memory {done.gigabytes:.2f} GB"
        )


PARTS = {
    "suite-detectors": recipes,
    "suite-detectors-accurate": accurate,
    "suite-tiles": mosaics,
    "suite-doubtful-boxes": lambda work: (row for name in SETS for row in doubtful_boxes(work, name)),
}
