"""The rows for a GPU. Without one, each runs for a few steps on the CPU, to show that it is ready.

CIFAR10 may name the data, if it is not to be downloaded. AIRBENCH may name a copy of airbench94_muon.py.
"""

import os

import torch

from benchmarks import lds_step
from benchmarks.timing import Row, ldsnet, process, read_json


def on_the_device(work):
    real = torch.cuda.is_available()
    trial = () if real else ("--steps", 2, "--batch-size", 16, "--subset-images", 10, "--width", 4)
    yield from (Row(**row) for row in lds_step.rows(quick=not real, device="cuda" if real else "cpu"))
    for recipe, goal in (("lds-cifar10-1b-20", "6.75% error"), ("cifar10-fast", "6% error")):
        words = (
            "train",
            os.environ.get("CIFAR10", "cifar10"),
            "--recipe",
            recipe,
            "--out",
            work / recipe,
            "--quiet",
        )
        done = ldsnet(*words, *trial)
        error = 1 - read_json(work / recipe / "run.json")["results"]["test"]["accuracy"]
        ends = [epoch["seconds"] for epoch in read_json(work / recipe / "metrics.json")]
        # airbench's clock leaves out imports, reading and compiling, which our first epoch includes.
        epochs = (ends[-1] - ends[0]) * len(ends) / max(len(ends) - 1, 1)
        note = f"{error:.2%} error, for a goal of {goal}; {epochs:.3g} s in epochs, at the rate of the later ones"
        yield Row(
            f"`--recipe {recipe}`", done.seconds, note=note if real else "a trial of two steps, with no GPU"
        )
    if real and "AIRBENCH" in os.environ:
        print(process(os.environ["AIRBENCH"]).output)  # it times each of its runs itself
