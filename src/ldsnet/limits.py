"""Sizes past which input is refused at once."""

MAX_PIXELS = 250_000_000  # in one image; phones reach 200 million
MAX_LABEL_FILE_BYTES = 2 * 1024**3  # COCO's largest file has 450 MB
MAX_CLASSES = 30_000  # ImageNet-21k has 21,841
