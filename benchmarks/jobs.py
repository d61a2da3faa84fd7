"""The commands that have no peer, as whole processes."""

from benchmarks.scale import distinct_copies, thumbnails
from benchmarks.timing import Row, data, ldsnet


def other_jobs(work):
    for count in (10_000, 100_000):
        photos = distinct_copies(work / str(count), thumbnails(), count, 100)
        yield Row(f"`check`, {count:,} small images", ldsnet("check", photos).seconds)
    classifier, detector = work / "classifier", work / "detector"
    ldsnet("train", data("scene15/train"), "--epochs", 0, "--out", classifier, "--quiet")
    ldsnet("train", data("bccd"), "--steps", 100, "--out", detector, "--quiet")
    cases = {
        "`evaluate` with its report, 2,985 images": ("evaluate", classifier, data("scene15/test"), "--quiet"),
        "`evaluate` a detector, 72 images": ("evaluate", detector, data("bccd"), "--quiet"),
        "`predict` with a detector, 364 images": ("predict", detector, data("bccd"), "--quiet"),
        "`score`, MOT17's 5,316 frames": ("score", data("mot17/labels"), data("mot17/labels")),
        "`export` a classifier": ("export", classifier),
        "`export` a detector": ("export", detector),
    }
    for job, words in cases.items():
        yield Row(job, ldsnet(*words).seconds)
