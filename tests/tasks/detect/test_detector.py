import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import TINY_DETECTOR, box_table, one_box, weights_of
from sklearn import linear_model
from torchvision import ops
from torchvision.ops import box_iou

import ldsnet
from ldsnet.cli import main
from ldsnet.models.detection.create import create_detector
from ldsnet.models.detection.faster_rcnn import FasterRCNN
from ldsnet.models.detection.roi_align import roi_align
from ldsnet.recompute.features import FeatureStore
from ldsnet.recompute.proposals import STRENGTH
from ldsnet.recompute.stack import Dense
from ldsnet.runtime.world import ALONE
from ldsnet.structures import Detections
from ldsnet.tasks.detect import predictor
from ldsnet.tasks.detect.fitting import fitted_spec, light_spec, paper_spec
from ldsnet.tasks.detect.predictor import folded_detector
from ldsnet.tasks.detect.proposals import box_layer
from ldsnet.tasks.registry import TASKS


def test_a_detector_learns_and_the_guard_loses_nothing(detector, rectangles):
    assert detector.classes == ["blue", "red"]
    assert detector.evaluate(rectangles, quiet=True)["map"] > 0.9
    assert all(epoch.score >= epoch.score_before for epoch in detector.history)
    assert any(epoch.refit for epoch in detector.history)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_scoring_predicts_file_gives_evaluates_figure(suffix, detector, rectangles, tmp_path, monkeypatch):
    out = tmp_path / f"found.{suffix}"
    assert (
        main(["predict", str(detector.path), str(rectangles), "--out", str(out), "--threshold", "0.01"]) == 0
    )
    exact = predictor.in_own_pixels

    def as_written(*given):  # to a hundredth of a pixel, which can carry a box across an IoU threshold
        found = exact(*given)
        return Detections(found.corners.round(2), found.labels, found.scores.round(6))

    monkeypatch.setattr(predictor, "in_own_pixels", as_written)
    wanted = detector.evaluate(rectangles, protocol="coco", quiet=True)["map"]
    assert ldsnet.score(rectangles, out, "coco")["map"] == pytest.approx(wanted, abs=1e-9)
    if suffix == "json":
        assert {"image_id", "category_id", "bbox", "score"} <= json.loads(out.read_text("utf-8"))[0].keys()


def test_a_row_for_an_unreadable_image_can_be_scored(detector, rectangles, tmp_path):
    (tmp_path / "001.png").write_text("not an image")
    words = [
        "predict",
        detector.path,
        rectangles / "002.png",
        tmp_path / "001.png",
        "--out",
        tmp_path / "found.csv",
    ]
    assert main(list(map(str, words))) == 1
    assert ldsnet.score(rectangles, tmp_path / "found.csv")["classes"]["red"]["true"] == 1


def test_an_empty_image_gets_a_row_and_copies_are_drawn(detector, rectangles, tmp_path):
    words = [
        "predict",
        detector.path,
        rectangles,
        "--out",
        tmp_path / "found.csv",
        "--draw",
        tmp_path / "drawn",
    ]
    assert main(list(map(str, words))) == 0
    header, first, *_ = csv.reader((tmp_path / "found.csv").open())
    assert header == ["path", "label", "confidence", "x1", "y1", "x2", "y2"]
    assert first == [str(rectangles / "000.png"), *[""] * 6]
    assert len(list((tmp_path / "drawn").iterdir())) == 20
    assert main(list(map(str, words))) == 0
    (tmp_path / "drawn/000.png.jpg").write_bytes(b"retouched")
    assert main(list(map(str, words))) == 2


def test_images_whose_names_differ_little_are_kept_apart(detector, rectangles, tmp_path):
    names = ["one/7.png", "one/7.png.jpg", "two/007.png", "two/8.png"]
    for name in names:
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(rectangles / "004.png").save(tmp_path / "new" / name)
    words = [
        "predict",
        detector.path,
        tmp_path / "new",
        "--out",
        tmp_path / "a.json",
        "--draw",
        tmp_path / "drawn",
    ]
    assert main(list(map(str, words))) == 0
    ids = {
        each["file_name"]: each["image_id"] for each in json.loads((tmp_path / "a.json").read_text("utf-8"))
    }
    assert len(set(ids.values())) == len(list((tmp_path / "drawn").rglob("*.jpg"))) == 4
    assert ids[str(tmp_path / "new/two/8.png")] == 8


def test_boxes_are_in_the_upright_images_pixels(detector, rectangles, tmp_path):
    image = Image.open(rectangles / "003.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    large = image.resize((960, 640), Image.Resampling.NEAREST)
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    found = detector.predict([large, tmp_path / "turned.png"])
    upright, turned = (np.array([box[2:] for box in each.boxes]) for each in found)
    np.testing.assert_allclose(turned, upright, atol=0.1)
    rows = [line.split(",") for line in (rectangles / "boxes.csv").read_text("utf-8").splitlines()]
    truth = 10 * np.array([row[2:] for row in rows if row[0] == "003.png"], float)
    assert (box_iou(torch.tensor(truth), torch.tensor(turned)).amax(1) >= 0.5).all()


@pytest.mark.parametrize("refit", ["paper", "off"])
def test_odd_boxes_never_give_a_nan_loss(refit, tmp_path):
    data = box_table(tmp_path / "data", 4)
    with (data / "boxes.csv").open("a") as file:
        file.write(
            "001.png,red,5,5,5,9\n001.png,red,5,5,5.01,5.01\n002.png,red,-4,-4,500,500\n003.png,red,300,9,400,20\n"
        )
    run = ldsnet.train(data, out=tmp_path / "run", **TINY_DETECTOR | {"batch_size": 1, "refit": refit})
    assert np.isfinite(run.history[0].train_loss)


def test_a_detector_starts_from_an_earlier_one_or_from_a_classifier(detector, classifier, tmp_path):
    data = box_table(tmp_path / "data", 6, ("red", "azure"), seed=1)
    still = {"steps": 1, "lr": 1e-9, "head_lr": 1e-9, "refit": "off", "quiet": True}
    run = ldsnet.train(data, weights=detector.path, out=tmp_path / "again", **still)
    assert run.evaluate(data, quiet=True)["classes"]["red"]["ap"] > 0.8
    run = ldsnet.train(data, weights=classifier.path, out=tmp_path / "new", **still)
    ours, theirs = weights_of(run.path), weights_of(classifier.path)
    assert all(torch.allclose(ours[name], theirs[name]) for name in ours if name.startswith("network."))


def test_the_papers_detector_freezes_stem_group_1_and_norms(colours, rectangles, tmp_path):
    small = {"image_size": 48, "steps": 2, "quiet": True, "lr": 1e-4, "width": 2}
    start = ldsnet.train(colours, model="lds1b_resnet50", out=tmp_path / "start", **small)
    run = ldsnet.train(rectangles, recipe="lds-voc-1b", weights=start.path, out=tmp_path / "run", **small)
    before, after = weights_of(start.path), weights_of(run.path)
    changed = [name for name in after if name in before and not after[name].equal(before[name])]
    assert {name.split(".")[1] for name in changed} == {"group2", "group3", "group4"}
    assert not [name for name in changed if "norm" in name]
    assert run.model.features(torch.zeros(1, 3, 64, 96)).shape[2:] == (4, 6)


def test_the_papers_settings():
    spec = paper_spec(TASKS["detect"].recipe({}))
    assert (spec.view.size_of(500, 375), spec.view.size_of(1920, 1080)) == ((800, 600), (1000, 563))
    assert sorted(round((w * h) ** 0.5) for w, h in spec.anchors) == [128] * 3 + [256] * 3 + [512] * 3


def test_size_and_anchors_follow_the_boxes():
    cells, animals = (light_spec(TASKS["detect"].recipe({}), one_box(side)) for side in (30, 800))
    assert (cells.view.short, cells.strides, animals.view.short, animals.strides) == (
        608,
        (8, 16),
        240,
        (16, 32),
    )
    assert (cells.anchors[0][0], animals.anchors[0][0]) == pytest.approx(
        (30 * 608 / 900, 800 * 240 / 900), abs=0.01
    )


@pytest.mark.parametrize(
    "options",
    [{"model": name} for name in ("test_efficientnet", "test_convnext", "test_vit", "mobilenetv4_conv_small")]
    + [{"model": "test_resnet", "graft": "1b"}, {"model": "resnet10t", "graft": "1b", "detector": "paper"}],
    ids=str,
)
def test_any_backbone_with_maps_serves_and_folds(options):
    recipe = TASKS["detect"].recipe(options)
    model = FasterRCNN(
        paper_spec(recipe) if "detector" in options else light_spec(recipe, one_box(150)), 2
    ).eval()
    images, regions = torch.randn(1, 3, 75, 101), [torch.tensor([[3.0, 4, 50, 60]])]
    with torch.no_grad():
        wanted, folded = (
            each.box_features(each.features(images), regions) for each in (model, folded_detector(model))
        )
    torch.testing.assert_close(folded, wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["light", "solved"])
@pytest.mark.parametrize("size", [(3, 200), (200, 1)])
def test_an_image_thinner_than_the_backbones_stride_gets_boxes_inside_it(kind, size):
    recipe = TASKS["detect"].recipe({"model": "test_convnext", "detector": kind})
    model = create_detector(fitted_spec(recipe, one_box(150)), 2).eval()
    with torch.no_grad():
        boxes, _, _ = model(torch.randint(256, (1, *size, 3), dtype=torch.uint8))
    assert len(boxes) and (boxes >= 0).all() and (boxes <= torch.tensor(size[::-1] * 2) + 1e-3).all()


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_roi_align_equals_torchvisions(height, width, seed):
    torch.manual_seed(seed)
    features = torch.randn(3, height, width)
    boxes = (torch.rand(5, 2, 2).sort(1).values * torch.tensor([width, height])).flatten(1)
    wanted = ops.roi_align(features[None], [boxes], 7, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(roi_align(features, boxes), wanted, atol=1e-4, rtol=0)


def test_each_class_has_its_own_box_solve():
    torch.manual_seed(0)
    features, offsets, labels = torch.randn(90, 6), torch.rand(90, 4) - 0.5, torch.arange(90) % 3
    rows = FeatureStore(6, 4)
    rows.append(features, labels, torch.arange(90), offsets)
    layer = box_layer(Dense(torch.zeros(16, 6), torch.zeros(16)), rows, ALONE)
    own = labels == 2
    strength = STRENGTH * float((features[own] - features[own].mean(0)).square().sum()) / 6
    np.testing.assert_allclose(
        layer.weight[8:12], linear_model.Ridge(strength).fit(features[own], offsets[own]).coef_, atol=1e-5
    )
    assert not layer.weight[:4].any() and not layer.weight[12:].any()


@pytest.mark.cuda
def test_a_detector_learns_on_cuda(rectangles, tmp_path):
    run = ldsnet.train(
        rectangles, out=tmp_path, device="cuda", **TINY_DETECTOR | {"epochs": 8, "batch_size": 2}
    )
    assert run.evaluate(rectangles, quiet=True)["map"] > 0.8
