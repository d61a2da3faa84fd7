import csv
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file
from scenes import SOLVED, assert_same_weights, box_table, one_box, weights_of

import ldsnet
from ldsnet.models.detection import boxes
from ldsnet.models.detection.roi_align import roi_means
from ldsnet.models.detection.solved import SolvedDetector
from ldsnet.models.detection.tiles import OVERLAP, spans
from ldsnet.tasks.detect.fitting import solved_spec
from ldsnet.tasks.detect.solved.augment import zoomed
from ldsnet.tasks.registry import TASKS
from ldsnet.training.steps import Stepper


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return box_table(tmp_path_factory.mktemp("unseen"), 10, seed=5)


def test_no_gradient_step_finds_the_objects_of_new_images(solved, unseen):
    [epoch] = solved.history
    assert (epoch.epoch, epoch.train_loss, epoch.refit) == (0, None, "least squares")
    assert solved.evaluate(unseen, quiet=True)["map"] > 0.9


@pytest.mark.parametrize("seed", [2, 6])
def test_dead_channels_do_not_drown_the_others(seed, unseen, tmp_path):
    torch.manual_seed(seed)  # a narrow network with random weights has many
    save_file(
        ldsnet.create_model("plain_resnet8", 10, width=8).state_dict(), weights := tmp_path / "w.safetensors"
    )
    run = ldsnet.train(box_table(tmp_path / "data", 14), out=tmp_path / "run", weights=weights, **SOLVED)
    assert run.evaluate(unseen, quiet=True)["map"] > 0.9


def test_maps_for_which_there_is_no_room_give_the_same_model(solved, rectangles, tmp_path):
    ldsnet.train(rectangles, out=tmp_path, cache_gb=0, **SOLVED)
    assert_same_weights(solved.path, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("tune", [0, 1])
def test_gradient_steps_go_on_from_the_closed_form_and_resume_exactly(
    tune, backbone, rectangles, unseen, tmp_path, monkeypatch
):
    options = {
        "weights": backbone,
        "tune": tune,
        "detector": "solved",
        "epochs": 2,
        "lr": 1e-5,
        "keep": "last",
        "checkpoint_seconds": 0,
    }
    options = SOLVED | options
    whole = ldsnet.train(rectangles, out=tmp_path / "whole", **options)
    assert [epoch.epoch for epoch in whole.history] == [0, 1, 2]
    assert all(epoch.score >= epoch.score_before for epoch in whole.history[1:])
    assert whole.evaluate(unseen, quiet=True)["map"] > 0.9
    take = Stepper.take
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "take", lambda own, step, rows: 1 / (step.number < 5) * take(own, step, rows))
        ldsnet.train(rectangles, out=tmp_path / "cut", **options)
    ldsnet.train(rectangles, out=tmp_path / "cut", resume=True, quiet=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "cut")
    assert (tmp_path / "whole/suspects.csv").read_bytes() == (tmp_path / "cut/suspects.csv").read_bytes()


def test_a_frozen_backbone_sees_each_view_once(backbone, rectangles, tmp_path, monkeypatch):
    seen, maps = [], SolvedDetector.maps
    monkeypatch.setattr(SolvedDetector, "maps", lambda own, images: seen.append(1) or maps(own, images))
    options = SOLVED | {"weights": backbone, "holdout": 0, "views": 2}
    ldsnet.train(rectangles, out=tmp_path / "solved", **options)
    solving = len(seen)
    run = ldsnet.train(rectangles, out=tmp_path / "trained", **options | {"epochs": 2})
    assert len(seen) - 2 * solving == len(list(rectangles.glob("*.png")))
    assert run.history[-1].train_loss < run.history[-2].train_loss
    before, after = weights_of(tmp_path / "solved"), weights_of(run.path)
    assert all(after[name].equal(before[name]) for name in after if name.startswith("network."))


def test_overlapping_boxes_vote_on_the_one_that_is_kept(solved):
    proposals = torch.tensor([[10.0, 10, 30, 30, 1], [10, 10, 30, 35, 1], [40, 40, 60, 60, 1]])
    logits = torch.tensor([[0.8, 1e-9], [0.5, 1e-9], [0.3, 1e-9]]).logit()
    found, _, scores = solved.model.detections(logits, torch.zeros(3, 4), proposals, (64, 64))
    # The second box overlaps the first by 0.8, so it has half the first one's vote.
    torch.testing.assert_close(found, torch.tensor([[10, 10, 30, 30 + 5 / 3], [40, 40, 60, 60]]))
    torch.testing.assert_close(scores, torch.tensor([0.8, 0.3]))


def test_an_earlier_detector_learns_a_new_class_in_its_last_layers_alone(solved, tmp_path):
    data = box_table(tmp_path / "data", 12, ("red", "azure"), seed=1)
    run = ldsnet.train(data, weights=solved.path, epochs=0, out=tmp_path / "run", quiet=True)
    assert run.evaluate(data, quiet=True)["classes"]["azure"]["ap"] > 0.9
    before, after = weights_of(solved.path), weights_of(run.path)
    changed = {name.split(".")[0] for name in after if not after[name].equal(before[name])}
    assert changed - {"threshold"} == {"classes", "refiner", "boxes"}


def test_one_image_and_odd_boxes_are_enough(tmp_path):
    data = box_table(tmp_path / "data", 2)
    with (data / "boxes.csv").open("a") as file:
        file.write("001.png,red,5,5,5.01,5.01\n001.png,red,-4,-4,500,500\n001.png,red,300,9,400,20\n")
    run = ldsnet.train(
        data, out=tmp_path / "run", **SOLVED | {"detector": "solved", "epochs": 1, "holdout": 0}
    )
    assert np.isfinite(run.history[-1].train_loss)


def test_faster_rcnn_still_needs_an_epoch():
    with pytest.raises(ldsnet.InputError, match="--epochs 1"):
        TASKS["detect"].recipe({"detector": "paper", "epochs": 0})


def test_held_out_images_are_checked_too(tmp_path):
    data = box_table(tmp_path / "data", 60)
    table, names = data / "boxes.csv", [f"{number:03}.png" for number in range(5, 60, 10)]
    for name in names:
        table.write_text(table.read_text().replace(f"{name},blue", f"{name},red"))
    run = ldsnet.train(data, out=tmp_path / "run", **SOLVED | {"holdout": 0.5})
    rows = csv.DictReader((run.path / "suspects.csv").open(encoding="utf-8-sig"))
    assert sorted(row["path"] for row in rows if row["problem"] == "other class") == names


def test_a_class_of_one_image_is_not_doubted_for_being_rare(tmp_path):
    data = box_table(tmp_path / "data", 20)
    table = data / "boxes.csv"
    table.write_text(table.read_text().replace("007.png,red", "007.png,rare"))
    run = ldsnet.train(data, out=tmp_path / "run", **SOLVED | {"holdout": 0})
    assert "rare" in run.classes
    assert "other class" not in (run.path / "suspects.csv").read_text("utf-8-sig")


@pytest.mark.parametrize("epochs", [0, pytest.param(6, marks=pytest.mark.slow)])
def test_missing_renamed_and_loose_boxes_head_the_suspects(epochs, tmp_path):
    data = box_table(tmp_path / "data", 40)
    header, *rows = csv.reader((data / "boxes.csv").open())
    missing, renamed, loose = rows[11], rows[22], rows[33]
    rows.remove(missing)
    renamed[1] = "red"
    loose[4:] = [int(loose[4]) + 10, int(loose[5]) + 10]
    with (data / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    options = {"holdout": 0, "detector": "solved", "epochs": epochs}
    run = ldsnet.train(data, out=tmp_path / "run", **SOLVED | options)
    first = {row["problem"]: row for row in list(csv.DictReader((run.path / "suspects.csv").open()))[:3]}
    assert {problem: row["path"] for problem, row in first.items()} == {
        "no box": missing[0],
        "other class": renamed[0],
        "loose box": loose[0],
    }
    assert (first["no box"]["suggested"], first["other class"]["suggested"]) == ("red", "blue")
    suggested = [float(first["no box"][f"suggested_{corner}"]) for corner in header[2:]]
    assert suggested == pytest.approx(list(map(float, missing[2:])), abs=5)
    assert "Training boxes to check" in (run.path / "report.html").read_text("utf-8")


def mosaics(root, count, seed):
    """Images of 9 by 8 small scenes, with their boxes."""
    scenes = box_table(root / "scenes", 72 * count, seed=seed)
    header, *rows = csv.reader((scenes / "boxes.csv").open())
    images = [Image.new("RGB", (8 * 96, 9 * 76), (115, 115, 115)) for _ in range(count)]
    table = [header]
    for name, label, *corners in rows[1:]:
        number, place = divmod(int(name[:-4]), 72)
        origin = place % 8 * 96, place // 8 * 76
        images[number].paste(Image.open(scenes / name), origin)
        table.append([f"{number}.png", label, *(np.array(corners, int) + origin * 2)])
    shutil.rmtree(scenes)
    for number, image in enumerate(images):
        image.save(root / f"{number}.png")
    with (root / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    return root


@pytest.mark.slow
def test_small_objects_of_large_photos_are_found_once_in_the_whole_photos_pixels(tmp_path):
    data, test = mosaics(tmp_path / "data", 2, 0), mosaics(tmp_path / "test", 1, 1)
    (data / "2.png").write_bytes((data / "1.png").read_bytes()[:200])
    with (data / "boxes.csv").open("a") as file:
        file.write("2.png,red,5,5,25,25\n")
    run = ldsnet.train(data, out=tmp_path / "run", **SOLVED | {"image_size": 704, "holdout": 0})
    assert run.model.spec.tiles == 2
    assert run.evaluate(test, quiet=True)["map"] > 0.9
    assert run.export(tmp_path / "model.onnx", images=[test / "0.png"]).exists()


@pytest.mark.parametrize(
    ("side", "short", "tiles"), [(20, 3000, 8), (40, 1500, 4), (120, 512, 1), (2000, 256, 1)]
)
def test_tiles_are_used_where_the_boxes_call_for_them(side, short, tiles):
    spec = solved_spec(TASKS["detect"].recipe({"small_box": 20}), one_box(side, (4000, 3000)))
    assert (spec.view.short, spec.tiles) == (short, tiles)


@pytest.mark.parametrize(("side", "usual", "accurate"), [(30, 320, 480), (15, 480, 480), (200, 256, 256)])
def test_accurate_shrinks_small_objects_less_and_enlarges_nothing(side, usual, accurate):
    samples = one_box(side, (640, 480))
    recipes = (TASKS["detect"].recipe({"effort": effort}) for effort in ("default", "accurate"))
    assert [solved_spec(recipe, samples).view.short for recipe in recipes] == [usual, accurate]


@given(st.integers(200, 9000), st.integers(1, 8))
def test_tiles_overlap_and_answer_for_every_pixel(length, count):
    tiles = spans(length, count)
    assert (tiles[0].start, tiles[0].low, tiles[-1].stop, tiles[-1].high) == (0, 0, length, length)
    for one, following in zip(tiles, tiles[1:], strict=False):
        assert one.stop - following.start >= OVERLAP * (one.stop - one.start) - 1
        assert following.start < following.low < one.high < one.stop


@given(st.integers(0, 99))
def test_offsets_lead_back_to_their_boxes(seed):
    torch.manual_seed(seed)
    start, wanted = (boxes.corners(99 * torch.rand(6, 2), 5 + 50 * torch.rand(6, 2)) for _ in range(2))
    torch.testing.assert_close(
        boxes.moved(start, boxes.offsets_between(start, wanted)), wanted, atol=1e-3, rtol=0
    )
    offsets = boxes.offsets_from_points(start[:, :2], wanted, 20)
    torch.testing.assert_close(boxes.boxes_at_points(start[:, :2], offsets, 20), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bins", [1, 2, 3])
def test_bins_of_whole_cells_are_their_means(bins):
    features = torch.randn(9, 14, 3, generator=torch.Generator().manual_seed(0))
    wanted = torch.nn.functional.adaptive_avg_pool2d(features[2:8, 1:13].permute(2, 1, 0), bins)
    found = roi_means(features, torch.tensor([[1.0, 2, 13, 8]]), bins)
    torch.testing.assert_close(found[0], wanted.permute(1, 2, 0).flatten())


@given(st.integers(0, 999))
def test_a_zoomed_box_stays_on_its_object(seed):
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[20:40, 30:56] = 255
    truth = {"boxes": np.array([[30, 20, 56, 40]], np.float32), "labels": np.array([1])}
    new, moved = zoomed(pixels, truth, 1.5, np.random.default_rng(seed))
    y, x = np.nonzero(new[..., 0] > 127)
    assert new.shape == pixels.shape
    np.testing.assert_allclose(moved["boxes"][0], [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1)
