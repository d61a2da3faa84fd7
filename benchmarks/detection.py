"""The time to 0.85 mAP on BCCD's validation split."""

from benchmarks.timing import Row, data, fetch, ldsnet, peer, read_json

MODEL, GOAL = "resnet18.tv_in1k", 0.85


def beside_torchvision(work):
    fetch(MODEL)
    done = ldsnet("train", data("bccd"), "--out", work / "run", "--quiet")
    score = read_json(work / "run/run.json")["results"]["test"]["map"]
    yield Row("BCCD, the whole default run", done.seconds, note=f"test mAP {score:.3f}")
    ours = next(
        (each["seconds"] for each in read_json(work / "run/metrics.json") if each["score"] >= GOAL), None
    )
    theirs = peer("torchvision_fpn", MODEL, data("bccd"), GOAL, 10 * (ours or 60)).json()
    note = f"theirs {'reached' if theirs['map'] >= GOAL else 'was stopped at'} {theirs['map']:.3f} in {theirs['epochs']} epochs"
    yield Row(
        "BCCD to 0.85 validation mAP", ours, "torchvision's Faster R-CNN with FPN", theirs["seconds"], 4, note
    )
