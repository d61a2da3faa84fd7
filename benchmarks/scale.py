"""How time and memory grow with the data."""

import io
import os

from PIL import Image

from benchmarks.timing import Row, data, ldsnet, process


def distinct(jpeg, number):
    """A few bytes after the file's end keep it from being taken for a copy."""
    return jpeg + b"%d\xff\xd9" % number


def distinct_copies(folder, originals, count, classes):
    for number in range(classes):
        (folder / str(number)).mkdir(parents=True)
    for number in range(count):
        content = originals[number % len(originals)]
        (folder / str(number % classes) / f"{number}.jpg").write_bytes(distinct(content, number))
    return folder


def thumbnails():
    file = io.BytesIO()
    Image.effect_noise((32, 32), 50).save(file, "JPEG")
    return [file.getvalue()]


def scenes():
    return [file.read_bytes() for file in sorted(data("scene15/train").rglob("*.jpg"))]


def growth(work):
    originals = scenes()
    for count in (2000, 20_000):
        photos = distinct_copies(work / str(count), originals, count, 15)
        done = ldsnet("train", photos, "--out", work / f"run{count}", "--quiet")
        yield Row(
            f"the default on {count:,} photos", done.seconds, note=f"peak memory {done.gigabytes:.2f} GB"
        )


def vgg(work):
    """At 64 pixels the convolutions are quick, and the dense layers as large as ever."""
    words = "--model", "vgg16.tv_in1k", "--image-size", 64, "--tune", 0, "--epochs", 1, "--batch-size", 128
    done = ldsnet("train", data("scene15/train"), *words, "--out", work / "run", "--quiet")
    yield Row(
        "VGG-16's three layers on Scene-15, one epoch",
        done.seconds,
        note=f"peak memory {done.gigabytes:.2f} GB",
    )


def file_list(work):
    photos = distinct_copies(work / "photos", thumbnails(), 1_281_167, 1000)
    os.sync()
    for file in photos.glob("*/*"):  # out of the system's cache, as on a first run
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    stop_at_first_step = (
        "import os, sys, ldsnet, ldsnet.training.steps as steps; steps.Stepper.take = lambda *_: os._exit(0); "
        "ldsnet.train(sys.argv[1], out=sys.argv[2], model='lds1b_resnet20', quiet=True)"
    )
    done = process("-c", stop_at_first_step, photos, work / "run")
    yield Row("1,281,167 files to the first step", done.seconds, note=f"peak memory {done.gigabytes:.2f} GB")
