"""Every option of training, as one typed record. TOML files, flags and keywords are views of it."""

import difflib
import os
import reprlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ldsnet.errors import InputError


def option(group: str, text: str, default: Any = None, span: str = "") -> Any:
    """A field with its help. `span` is the interval that a number must lie in, such as "[0, 1)"."""
    return field(default=default, metadata={"group": group, "help": text, "span": span})


MAIN, NETWORK, REFIT, DATA, PICTURES = "main", "network", "recomputation", "data", "pictures"
SCHEDULE, DETECTION, MACHINE = "schedule", "detection", "machine"
COUNT, POSITIVE, SHARE = "[1, 1000000000]", "(0, inf)", "[0, 1)"


@dataclass(frozen=True)
class Recipe:
    """A default below holds unless the defaults for the kind of run (recipes/defaults.toml) replace it."""

    model: str = option(MAIN, "a timm name, or one of ours such as lds1b_resnet20; see `ldsnet list`", "")
    weights: str = option(
        MAIN, "pretrained, none, a file of weights, or an earlier run's folder", "pretrained"
    )
    epochs: int = option(MAIN, "passes over the data; 0 solves the head and stops", 1, "[0, 1000000]")
    refit: Literal["guarded", "paper", "off"] = option(
        MAIN, "the rule for recomputing dense layers", "guarded"
    )
    image_size: int | None = option(
        MAIN, "the side of the network's input; a detector's short side", None, "[4, 4096]"
    )
    effort: Literal["small", "default", "accurate"] = option(
        MAIN, "which defaults to take; see `ldsnet list`", "default"
    )
    seed: int = option(MAIN, "the seed of splits, weights and batches", 0, "[0, 4294967296)")
    balance: bool = option(MAIN, "weight a classifier's classes equally in the loss and the solve", False)

    head: Literal["stages", "native"] = option(
        NETWORK, "a dense layer that reads every stage of the backbone, or the network's own", "native"
    )
    upgrades: str = option(NETWORK, "with --epochs 0: timm names, between commas, to add where they help", "")
    tune: float = option(
        NETWORK, "the share of layers that train, from the top; 0 is the dense ones", 1.0, "[0, 1]"
    )
    freeze_norms: bool = option(NETWORK, "keep every batch norm as it is", False)
    graft: Literal["off", "1a", "1b", "2", "twin"] = option(NETWORK, "add paths to residual blocks", "off")
    width: int = option(NETWORK, "filters in the first group of our ResNets", 16, "[1, 1024]")
    preact: bool = option(NETWORK, "pre-activated blocks", False)
    se: bool = option(NETWORK, "Squeeze-Excitation", False)
    stochastic_depth: float = option(NETWORK, "the last block's drop rate", 0.0, SHARE)
    conv_dropout: float = option(NETWORK, "DenseNet-40's dropout after each convolution", 0.0, SHARE)
    shortcut: Literal["A", "B"] | None = option(NETWORK, "A pads with zeros, B projects")
    transition_init: Literal["identity", "random"] = option(NETWORK, "where LDS matrices start", "identity")

    refit_step: float = option(REFIT, "the paper's μ", 0.5, "(0, 1]")
    refit_c: float = option(REFIT, "the paper's C; its ridge is 1/C", 2.0, POSITIVE)
    refit_dropout: float = option(REFIT, "the share of hidden neurons that keep their weights", 0.0, SHARE)

    images: str | None = option(DATA, "the folder where a label file's images lie")
    image_column: str | None = option(DATA, "the table's column of images")
    label_column: str | None = option(DATA, "the table's column of labels")
    split_column: str | None = option(DATA, "the table's column of splits")
    group_column: str | None = option(DATA, "the table's column, such as patient, whose images stay together")
    multilabel: bool | None = option(
        DATA, "whether an image may have several labels; by default the table tells"
    )
    holdout: float = option(
        DATA, "the share held out from gradient steps, with no validation split", 0.1, SHARE
    )
    subset_classes: int | None = option(
        DATA, "use only this many classes, drawn by the seed", None, "[2, inf)"
    )
    subset_images: int | None = option(DATA, "train on this many images of each class", None, COUNT)
    subset_share: float | None = option(DATA, "train on this share of each class", None, "(0, 1]")
    rest_is_test: bool = option(DATA, "with no test split, test on the images that a subset leaves", False)
    halves: bool = option(DATA, "train on the first half of each video and test on the second", False)

    crop_share: float | None = option(PICTURES, "the share of the short side that is kept", None, "[0.01, 1]")
    squash: bool | None = option(PICTURES, "squeeze the whole image into the square instead of cropping it")
    normalize: Literal["model", "data", "mean"] = option(
        PICTURES,
        "by the model's mean and deviation, by the data's, or by subtracting the mean alone",
        "model",
    )
    flip: bool | None = option(
        PICTURES, "mirror half of the training images; from scratch, if the classes allow"
    )
    shift: float = option(PICTURES, "move training images by up to this share of their side", 0.0, "[0, 0.5]")
    views: int = option(
        PICTURES,
        "the copies of each image that a frozen backbone sees; for a classifier, up to 4",
        1,
        "[1, 16]",
    )
    random_crop: Literal["off", "resized", "jitter"] = option(
        PICTURES, "crop 8-100% of the area, or a square from a short side of 256-512 at 224", "off"
    )

    batch_size: int = option(SCHEDULE, "images a step, over all processes", 32, COUNT)
    accumulate: int = option(SCHEDULE, "run each batch in this many parts, to save memory", 1, COUNT)
    optimizer: Literal["sgd", "nesterov", "adamw"] = option(SCHEDULE, "the optimiser", "adamw")
    lr: float = option(SCHEDULE, "the peak learning rate", 1e-4, POSITIVE)
    head_lr: float | None = option(SCHEDULE, "another rate for the layers that are new", None, POSITIVE)
    momentum: float = option(SCHEDULE, "SGD's momentum, or AdamW's first beta", 0.9, "(0, 1)")
    weight_decay: float = option(SCHEDULE, "weight decay, on every parameter", 0.0, "[0, inf)")
    clip_norm: float | None = option(SCHEDULE, "shrink any gradient whose norm is above this", None, POSITIVE)
    label_smoothing: float = option(SCHEDULE, "a classifier's label smoothing", 0.0, SHARE)
    schedule: Literal["cosine", "linear", "step"] = option(SCHEDULE, "how the rate falls", "cosine")
    warmup: float = option(SCHEDULE, "the share of steps over which the rate rises", 0.0, SHARE)
    drops: tuple[int, ...] = option(SCHEDULE, "when the step schedule divides the rate by 10", (), COUNT)
    drops_of: int = option(
        SCHEDULE, "the length that drops are counted in; they scale with the run", 100, COUNT
    )
    steps: int | None = option(SCHEDULE, "stop after this many steps, if the epochs last longer", None, COUNT)
    keep: Literal["best", "last"] = option(SCHEDULE, "which epoch's model is the run's", "best")

    detector: Literal["solved", "light", "paper"] = option(
        DETECTION, "one that starts in closed form, our small Faster R-CNN, or the paper's", "light"
    )
    small_box: int = option(
        DETECTION, "the pixels that a small object should span, once resized", 20, "[4, 256]"
    )
    zoom: float = option(
        DETECTION,
        "enlarge or shrink the solved detector's training images by up to this factor",
        1.0,
        "[1, 4]",
    )
    protocol: Literal["voc07", "voc12", "mot17", "coco"] | None = option(
        DETECTION, "the scoring rules; by default those of the labels' format"
    )

    device: str | None = option(MACHINE, "cpu, cuda, cuda:N or mps; by default the best there is")
    precision: Literal["float32", "bfloat16", "float16"] | None = option(MACHINE, "by default the fastest")
    compile: bool | None = option(MACHINE, "compile our ResNets' blocks; by default in long runs")
    deterministic: bool = option(MACHINE, "make a CUDA run repeat bit for bit, at some cost in speed", False)
    cache_gb: float = option(
        MACHINE, "disk for features kept between runs, and for scratch", 20.0, "[0, inf)"
    )
    checkpoint_seconds: float = option(
        MACHINE, "the time between checkpoints within an epoch", 600.0, "[0, inf)"
    )
    tensorboard: bool = option(MACHINE, "also write TensorBoard logs to the run folder", False)

    @property
    def is_closed_form(self) -> bool:
        """Whether the features stay frozen, so that every training image can be cross-validated."""
        return self.epochs == 0 and self.head == "stages" and self.refit == "guarded"

    @property
    def upgrade_names(self) -> list[str]:
        return [name.strip() for name in self.upgrades.split(",") if name.strip()]


FIELDS = {each.name: each for each in fields(Recipe)}


def kind_of(name: str) -> Any:
    """The type of an option, apart from None."""
    kind: Any = FIELDS[name].type
    return (
        next(k for k in get_args(kind) if k is not NoneType)
        if get_origin(kind) in (Union, UnionType)
        else kind
    )


def checked(options: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """`options` under their fields' names and types, without those that are None."""
    found: dict[str, Any] = {}
    for key, value in options.items():
        name = key.strip().lower().replace("-", "_")
        if name not in FIELDS:
            near = difflib.get_close_matches(name, FIELDS, 1)
            hint = f"did you mean {near[0]}?" if near else "`ldsnet train --help` lists the options."
            raise InputError(f"there is no option called {key!r}{where}; {hint}")
        if name in found:
            raise InputError(f"{name} is set twice{where}.")
        if value is not None:
            found[name] = _value(name, kind_of(name), value, where)
    return found


def _value(name: str, kind: Any, value: Any, where: str) -> Any:
    def refuse(wanted: str) -> InputError:
        return InputError(f"{name}{where} must be {wanted}, not {reprlib.repr(value)}.")

    if get_origin(kind) is Literal:
        word = {"true": "1b", "false": "off"}.get(str(value).lower(), value) if name == "graft" else value
        choices = {choice.lower(): choice for choice in get_args(kind)}
        if str(word).strip().lower() not in choices:
            raise refuse(f"one of {', '.join(get_args(kind))}")
        return choices[str(word).strip().lower()]
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise refuse("a list of whole numbers")
        return tuple(_value(name, int, each, where) for each in value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise refuse("text")
        return os.fspath(value)
    if kind is bool:
        if not isinstance(value, bool):
            raise refuse("true or false")
        return value
    span = FIELDS[name].metadata["span"]
    is_number = hasattr(value, "__float__") and not isinstance(value, bool)
    if not is_number or not _within(value, span) or kind(value) != value:
        raise refuse(f"{'a whole' if kind is int else 'a'} number {_in_words(span)}")
    return kind(value)


def _within(value: float, span: str) -> bool:
    low, high = (min(float(end), sys.float_info.max) for end in span[1:-1].split(","))
    return (low <= value if span[0] == "[" else low < value) and (
        value <= high if span[-1] == "]" else value < high
    )


def _in_words(span: str) -> str:
    low, high = span[1:-1].split(", ")
    words = f"of at least {low}" if span[0] == "[" else f"above {low}"
    return words if high == "inf" else f"{words} and {'at most' if span[-1] == ']' else 'below'} {high}"
