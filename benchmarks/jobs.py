"""The commands that have no peer, as whole processes."""

from benchmarks.scale import distinct_copies, scenes, thumbnails
from benchmarks.timing import Row, data, ldsnet
from benchmarks.whole_process import large_photos


def other_jobs(work):
    for count in (10_000, 100_000):
        photos = distinct_copies(work / str(count), thumbnails(), count, 100)
        yield Row(f"`check`, {count:,} small images", ldsnet("check", photos).seconds)
    large = large_photos(work / "large", 100)
    originals = [file.read_bytes() for file in sorted(large.iterdir())[:2]]
    yield Row(
        "`check`, 200 twelve-megapixel photos",
        ldsnet("check", distinct_copies(work / "photos", originals, 200, 2)).seconds,
    )
    many = distinct_copies(work / "classes", scenes(), 20_000, 1000)
    done = ldsnet("train", many, "--epochs", 0, "--image-size", 64, "--out", work / "thousand", "--quiet")
    yield Row("`--epochs 0`, 20,000 images of 1,000 classes at 64 pixels", done.seconds)
    classifier, detector = work / "classifier", work / "detector"
    ldsnet("train", data("scene15/train"), "--epochs", 0, "--out", classifier, "--quiet")
    ldsnet("train", data("bccd"), "--steps", 100, "--out", detector, "--quiet")
    cases = {
        "`evaluate` with its report, 2,985 images": ("evaluate", classifier, data("scene15/test"), "--quiet"),
        "the same, 20,000 images of 1,000 classes at 64 pixels": (
            "evaluate",
            work / "thousand",
            many,
            "--quiet",
        ),
        "`evaluate` a detector, 72 images": ("evaluate", detector, data("bccd"), "--quiet"),
        "`predict` with a detector, 364 images": ("predict", detector, data("bccd"), "--quiet"),
        "the same, 100 twelve-megapixel photos": ("predict", detector, large, "--quiet"),
        "`score`, MOT17's 5,316 frames": ("score", data("mot17/labels"), data("mot17/labels")),
        "`export` a classifier": ("export", classifier),
        "`export` a detector": ("export", detector),
    }
    for job, words in cases.items():
        yield Row(job, ldsnet(*words).seconds)
