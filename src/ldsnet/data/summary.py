"""What was read, in words."""

from collections import defaultdict

from ldsnet.data.classes import class_counts, ignored_boxes
from ldsnet.data.samples import Dataset, Problem
from ldsnet.data.text import some_of


def counted(count: int, noun: str) -> str:
    """`1 box`, `1,200 boxes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def so_many(count: int, images: str) -> str:
    """`1 test image`, from 1 and `test images`."""
    return f"{count:,} {images.replace('images', 'image') if count == 1 else images}"


def by_kind(problems: list[Problem]) -> dict[str, list[Problem]]:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    return kinds


def short_form(dataset: Dataset) -> list[str]:
    """A few lines: the classes, the splits, and each kind of problem with its first files."""
    sizes = []
    for split, samples in dataset.splits.items():
        boxes = f" with {counted(class_counts(samples).total(), 'box')}" if dataset.task == "detect" else ""
        if boxes and (ignored := ignored_boxes(samples)):
            boxes += f" ({ignored:,} of them marked to be ignored)"
        sizes.append(f"{split} {counted(len(samples), 'image')}{boxes}")
    if dataset.passed_over:
        sizes.append(f"{counted(dataset.passed_over, 'other file')} passed over")
    lines = [
        f"Read {dataset.format}: {counted(len(dataset.classes), 'class')} to {dataset.task} "
        f"({some_of(dataset.classes)})",
        ", ".join(sizes),
    ]
    for kind, problems in by_kind(dataset.problems).items():
        first = problems[0]
        detail = f" ({first.detail})" if len(problems) == 1 and first.detail else ""
        lines.append(f"{kind}: {some_of([problem.file for problem in problems], 3)}{detail}")
    if len(dataset.problems) > len(lines) - 2:
        lines.append("ldsnet check lists every problem.")
    return lines
