"""The Python interface, in a process that goes on, as in a notebook or a server."""

import json
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.timing import Row, data, fetch, process

MODELS = "mobilenetv4_conv_small.e2400_r224_in1k", "resnet50.a1_in1k"
CALLS = 100


def one_at_a_time(work):
    for model in MODELS:
        fetch(model)
        ours, cached, theirs = process(
            "-m", "benchmarks.api", model, work / model, LDSNET_CACHE=str(work)
        ).json()
        job = f"`run.predict` of one image, {model.split('.')[0]}"
        yield Row(
            job,
            cached,
            "a plain timm call",
            theirs,
            1,
            f"{ours:.3g} s, {theirs / ours:.1f}×, with an empty cache",
        )


def each_call(function, files):
    def seconds(file):
        began = time.perf_counter()
        function(file)
        return time.perf_counter() - began

    return median(map(seconds, files[:CALLS]))


if __name__ == "__main__":
    import timm
    import torch
    from PIL import Image

    import ldsnet

    name, out = sys.argv[1], Path(sys.argv[2])
    files = sorted(data("scene15/test").rglob("*.jpg"))
    ldsnet.train(data("scene15/train"), model=name, epochs=0, subset_images=5, out=out, quiet=True)
    run = ldsnet.load(out)
    ours = each_call(run.predict, files)
    run.predictor.warm()
    cached = each_call(ldsnet.load(out).predict, files)
    model = timm.create_model(name, num_classes=15).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        theirs = each_call(
            lambda file: model(transform(Image.open(file).convert("RGB"))[None]).softmax(1), files
        )
    print(json.dumps([ours, cached, theirs]))
