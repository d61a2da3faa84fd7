"""fastai's fine_tune(3) at 224 pixels: MODEL TRAIN TEST. Prints its seconds to train, and its accuracy."""

import json
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    from fastai.vision.all import ImageDataLoaders, Resize, get_image_files, vision_learner

    name, train, test = sys.argv[1:]
    loaders = ImageDataLoaders.from_folder(train, valid_pct=0.1, seed=0, item_tfms=Resize(224))
    learner = vision_learner(loaders, name)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(3)
        seconds = time.perf_counter() - began
        chances, labels = learner.get_preds(dl=loaders.test_dl(get_image_files(test), with_labels=True))
    print(json.dumps({"seconds": seconds, "accuracy": float((chances.argmax(1) == labels).float().mean())}))
