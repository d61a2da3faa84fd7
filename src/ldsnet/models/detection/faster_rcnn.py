"""Faster R-CNN on one feature map: our light form, and the LDS paper's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork

from ldsnet.config.networks import is_ours
from ldsnet.errors import InputError
from ldsnet.models.backbones.layers import in_fast_format, spatial_mean
from ldsnet.models.detection.detector import Detector, DetectorSpec, Found
from ldsnet.models.detection.fpn import FPN
from ldsnet.models.detection.roi_align import BINS, roi_align
from ldsnet.models.detection.rpn import AnchorGenerator, Float32RPNHead, TopKRPN
from ldsnet.models.surgery.maps import feature_maps, stages_between, stages_of
from ldsnet.structures import LEAST_SCORE

BOX_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
LIGHT_CHANNELS = 128  # of the merged map, unless the backbone is very narrow


class FasterRCNN(Detector):
    """A backbone (`network`), an FPN (`neck`), an RPN (`proposer`), RoIAlign, a box head and two predictors.

    The box head is `dense`, or in the paper's form the ResNet's last group. Class 0 is the background.
    """

    def __init__(self, spec: DetectorSpec, classes: int, weights: str = "none") -> None:
        name, paper = spec.backbone.model, spec.kind == "paper"
        options = {"last_stride": 1} if paper and is_ours(name) else {"any_size": True}
        super().__init__(spec, weights, **options)
        stages = stages_of(self.network, name)
        self.neck: nn.Module | None = None
        if paper:
            if "resnet" not in name or len(stages) != 5 or stages[3].stride != 16:
                raise InputError(
                    f"the paper's detector needs a ResNet of four groups, such as resnet50, not {name}."
                )
            self.stages, self.last_group = stages[3:4], stages[4].module
            _without_stride(self.network.get_submodule(self.last_group))
            channels, width = stages[3].channels, stages[4].channels
        else:
            self.stages = stages_between(stages, *spec.strides)
            channels = min(LIGHT_CHANNELS, 2 * self.stages[-1].channels)
            width = 2 * channels
            self.neck = FPN([stage.channels for stage in self.stages], channels)
            self.dense = nn.Sequential(
                nn.Linear(channels * BINS**2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            )
        self.stride = self.stages[0].stride
        counts = [dict(zip(("training", "testing"), spec.proposals[at::2], strict=True)) for at in (0, 1)]
        head = Float32RPNHead(channels, 512 if paper else channels, len(spec.anchors))
        self.proposer = (RegionProposalNetwork if paper else TopKRPN)(
            AnchorGenerator(spec.anchors, self.stride), head, 0.7, 0.3, 256, 0.5, *counts, 0.7
        )
        self.classes, self.boxes = nn.Linear(width, classes + 1), nn.Linear(width, 4 * (classes + 1))
        for layer, spread in ((self.classes, 0.01), (self.boxes, 0.001)):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)
        self._drop_unused()

    def features(self, images: Tensor) -> Tensor:
        step = self.stages[-1].stride  # some backbones fail on a side of less than one cell
        below, right = ((step - side) * (side < step) for side in images.shape[2:])
        maps = feature_maps(self.network, F.pad(images, (0, right, 0, below)), self.stages)
        return self.neck(maps) if self.neck else maps[0]

    def propose(
        self, images: Tensor, sizes: list[Any], features: Tensor, truth: list[dict[str, Tensor]] | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Each image's proposals, and in training the losses of making them. sizes: heights and widths."""
        return self.proposer(ImageList(images, sizes), {"map": features}, truth)

    def box_features(self, features: Tensor, regions: list[Tensor]) -> Tensor:
        """The box head's output for each image's regions, end to end, in float32."""
        pooled = torch.cat([roi_align(features[at], boxes / self.stride) for at, boxes in enumerate(regions)])
        if self.neck:
            return self.dense(pooled.permute(0, 2, 3, 1).flatten(1)).float()
        return spatial_mean(self.network.get_submodule(self.last_group)(in_fast_format(pooled))).float()

    def regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = self.normalise(pixels)
        features = self.features(images)
        proposals, _ = self.propose(images, [pixels.shape[1:3]], features)
        return proposals[0], self.box_features(features, proposals)

    def detections(
        self, logits: Tensor, offsets: Tensor, proposals: Tensor, size: Any, least: float = LEAST_SCORE
    ) -> Found:
        def boxes_of(region: Tensor, label: Tensor) -> Tensor:
            own = offsets.reshape(-1, self.classes.out_features, 4)[region, label + 1]
            return BoxCoder(BOX_WEIGHTS).decode_single(own, proposals[region])

        return self._surest(logits.softmax(1)[:, 1:], boxes_of, size, least)

    def smooth_output(self, pixels: Tensor) -> Tensor:
        region = torch.tensor([[8.0, 8.0, 64.0, 64.0]], device=self.threshold.device)
        return self.box_features(self.features(self.normalise(pixels)), [region])


def _without_stride(group: nn.Module) -> None:
    """Group 4 works on 7×7 crops, which a stock ResNet's first block would halve."""
    for name, module in list(group.named_modules()):
        stride = getattr(module, "stride", 1)
        if isinstance(module, nn.AvgPool2d):
            group.set_submodule(name, nn.Identity())
        elif stride in (2, (2, 2)) and isinstance(vars(module).get("stride"), int | tuple):
            module.stride = 1 if stride == 2 else (1, 1)
