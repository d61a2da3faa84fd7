"""The time to reach another way's final accuracy."""

import json

from benchmarks.timing import Row, data, fetch, ldsnet, peer, read_json

MODEL = "resnet18.tv_in1k"


def time_to(goal, run):
    """When the run's validation score first reached `goal`; None if it never did."""
    return next(
        (epoch["seconds"] for epoch in read_json(run / "metrics.json") if epoch["score"] >= goal), None
    )


def beside_fastai(work):
    fetch(MODEL)
    train, test = data("scene15/train"), data("scene15/test")
    theirs = peer("fastai_fine_tune", MODEL, train, test).json()
    ours = ldsnet("train", train, "--model", MODEL, "--epochs", 0, "--out", work / "run", "--quiet")
    accuracy = json.loads(ldsnet("evaluate", work / "run", test, "--json", "--quiet").output)["accuracy"]
    seconds = ours.seconds if accuracy >= theirs["accuracy"] else None
    note = f"`--epochs 0`; test accuracy {accuracy:.1%} and {theirs['accuracy']:.1%}"
    yield Row(
        "Scene-15, ResNet-18, to its accuracy", seconds, "fastai `fine_tune(3)`", theirs["seconds"], 10, note
    )


def beside_backpropagation(job, target, work, *words):
    for rule in ("off", "guarded"):
        ldsnet("train", *words, "--refit", rule, "--out", work / rule, "--quiet")
    off, guarded = (read_json(work / rule / "metrics.json") for rule in ("off", "guarded"))
    goal = off[-1]["score"]
    trained = [epoch for epoch in guarded if epoch["epoch"] > 1]
    total = guarded[-1]["seconds"] - guarded[-len(trained) - 1]["seconds"]
    refits = sum(epoch["refit_seconds"] for epoch in trained)
    note = (
        f"validation accuracy {goal:.1%}, against our best of {max(epoch['score'] for epoch in guarded):.1%}; "
        f"recomputation adds {refits / (total - refits):.1%} to an epoch"
    )
    return Row(
        job, time_to(goal, work / "guarded"), "`--refit off`", time_to(goal, work / "off"), target, note
    )


def tuning(work):
    fetch(MODEL)
    words = data("scene15/train"), "--model", MODEL, "--image-size", 128, "--epochs", 3, "--holdout", 0.33
    yield beside_backpropagation("fine-tuning ResNet-18 to its final accuracy", 2, work, *words)


def scratch(work):
    words = data("cifar10-fifth"), "--model", "lds1b_resnet8", "--epochs", 4
    yield beside_backpropagation("LDS-1b from scratch to its final accuracy", None, work, *words)
