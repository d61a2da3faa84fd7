"""timm features from a two-worker DataLoader, and logistic regression: fit|score MODEL FOLDER FILE."""

import sys

import joblib
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    job, name, folder, file = sys.argv[1:]
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    images = ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    with torch.inference_mode():
        loader = torch.utils.data.DataLoader(images, 32, num_workers=2)
        features = torch.cat([model(batch) for batch, _ in loader]).numpy()
    if job == "fit":
        joblib.dump(LogisticRegression(max_iter=1000).fit(features, images.targets), file)
    else:
        print(joblib.load(file).score(features, images.targets))
