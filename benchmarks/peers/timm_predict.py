"""A plain timm loop: MODEL PATH."""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image

name, path = sys.argv[1], Path(sys.argv[2])
model = timm.create_model(name, pretrained=True, num_classes=15).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
files = sorted(path.rglob("*.jpg")) or [path]
with torch.inference_mode():
    for start in range(0, len(files), 32):
        batch = torch.stack(
            [transform(Image.open(file).convert("RGB")) for file in files[start : start + 32]]
        )
        for file, label in zip(files[start:], model(batch).softmax(1).argmax(1).tolist(), strict=False):
            print(file, label)
