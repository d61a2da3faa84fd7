import csv
import json
import shutil
import tomllib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import TINY, assert_same_weights, colour_folders, weights_of
from torch.optim.optimizer import register_optimizer_step_pre_hook

import ldsnet
from ldsnet.config.recipe import Recipe
from ldsnet.data.loading import images
from ldsnet.errors import Diverged
from ldsnet.models.classifier import Classifier
from ldsnet.runs.folder import RunFolder
from ldsnet.tasks.classify import loader
from ldsnet.tasks.classify.augment import augmented
from ldsnet.tasks.classify.learner import SOFTENING
from ldsnet.tasks.classify.loss import freeze_trunk
from ldsnet.tasks.registry import TASKS
from ldsnet.training.schedule import Schedule
from ldsnet.training.steps import Stepper


def test_a_run_learns_and_records_itself(classifier, colours):
    assert classifier.classes == ["blue", "green", "red"]
    assert classifier.results["test"]["accuracy"] == 1
    names = {
        "run.json",
        "model.safetensors",
        "recipe.toml",
        "metrics.json",
        "report.html",
        "suspects.csv",
        "seen.npy",
    }
    assert {file.name for file in classifier.path.iterdir()} - {"evaluations"} == names
    assert [epoch.epoch for epoch in classifier.history] == [1, 2, 3, 4]
    assert tomllib.loads((classifier.path / "recipe.toml").read_text("utf-8"))["optimizer"] == "nesterov"
    again = ldsnet.evaluate(classifier.path, colours, quiet=True)
    assert (again["split"], again["images"]) == ("test", 15)
    assert again["loss"] == pytest.approx(classifier.results["test"]["loss"], abs=1e-5)


def test_the_stored_recipe_repeats_the_run(classifier, colours, tmp_path):
    ldsnet.train(colours, recipe=classifier.path / "recipe.toml", out=tmp_path, quiet=True)
    assert_same_weights(classifier.path, tmp_path)


def test_the_test_split_has_no_say(classifier, colours, tmp_path):
    ldsnet.train(colours / "train", out=tmp_path, **TINY | {"epochs": 4})
    assert_same_weights(classifier.path, tmp_path)


def test_the_guard_never_lets_validation_get_worse(classifier):
    history = classifier.history
    assert all(epoch.loss <= epoch.loss_before for epoch in history)
    assert classifier.results["val"]["loss"] == pytest.approx(min(epoch.loss for epoch in history), abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"refit": "paper", "refit_dropout": 0.3},
        {"refit": "off", "accumulate": 3, "optimizer": "adamw", "lr": 0.01},
        {"epochs": 0},
        {"model": "lds2_resnet8", "precision": "float32", "epochs": 16},
        {"precision": "float16", "image_size": 8},
        {"stochastic_depth": 0.5, "se": True, "preact": True},
        {"random_crop": "resized", "normalize": "data", "holdout": 0},
        {"batch_size": 1000, "epochs": 12},
        pytest.param(
            {"compile": True, "model": "plain_resnet8", "precision": "float32"}, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_other_ways_to_train(options, colours, tmp_path):
    # Wide and long enough to converge from any seed, and so however the processor rounds.
    run = ldsnet.train(colours, out=tmp_path, **TINY | {"epochs": 8, "width": 8} | options)
    assert run.results["test"]["accuracy"] >= 0.9  # always naming one class gives 0.33
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())


def test_where_pixels_are_kept_does_not_change_the_model(colours, tmp_path, monkeypatch):
    ldsnet.train(colours, out=tmp_path / "resident", **TINY)
    monkeypatch.setattr(loader, "RESIDENT_BYTES", 0)
    ldsnet.train(colours, out=tmp_path / "shelved", **TINY)
    monkeypatch.setattr(images, "DECODED_FIRST", 0)
    ldsnet.train(colours, out=tmp_path / "streamed", cache_gb=0, **TINY)
    assert_same_weights(tmp_path / "resident", tmp_path / "shelved")
    assert_same_weights(tmp_path / "resident", tmp_path / "streamed")


def test_accumulation_is_the_whole_batchs_step(classifier, colours, tmp_path):
    options = {
        "weights": classifier.path,
        "tune": 1,
        "optimizer": "sgd",
        "lr": 0.01,
        "refit": "off",
        "epochs": 1,
    }
    for parts in (1, 4):
        ldsnet.train(
            colours, out=tmp_path / str(parts), accumulate=parts, precision="float32", quiet=True, **options
        )
    torch.testing.assert_close(weights_of(tmp_path / "1"), weights_of(tmp_path / "4"), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("flip", [False, True])
def test_frozen_means_frozen(flip, classifier, tmp_path):
    data = colour_folders(tmp_path / "data", names=("a", "b"), seed=5)
    options = {"tune": 0.3, "freeze_norms": False, "keep": "last", "flip": flip, "epochs": 1, "quiet": True}
    run = ldsnet.train(data, weights=classifier.path, out=tmp_path / "run", **options)
    before, after = weights_of(classifier.path), weights_of(run.path)
    changed = {
        name.split(".")[1] for name in after if "network." in name and not after[name].equal(before[name])
    }
    assert changed == {"group3", "fc"}
    assert (run.classes, run.history[0].epoch) == (["a", "b"], 0)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "densenet40"]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_network_cut_in_two_gives_its_own_output(name, share):
    recipe = TASKS["classify"].recipe({"model": name, "weights": "none", "image_size": 32, "tune": share})
    model = Classifier.of(recipe, 3).eval()
    top = freeze_trunk(model, model.head(), recipe)
    assert bool(top) == (share > 0 or len(model.head().modules) > 1)
    assert all(layer.weight.requires_grad for layer in model.head().modules)
    assert not next(model.parameters()).requires_grad
    torch.testing.assert_close(model.from_trunk(model.trunk(model.probe(), top), top), model(model.probe()))


@pytest.mark.slow
def test_a_network_with_two_heads_is_given_one(colours, tmp_path):
    options = {"model": "deit_tiny_distilled_patch16_224", "weights": "none", "image_size": 32, "epochs": 0}
    ldsnet.train(colours, out=tmp_path, quiet=True, **options)
    assert ldsnet.evaluate(tmp_path, colours, quiet=True)["accuracy"] > 0.9


def test_unreadable_images_are_named_and_left_out(colours, tmp_path, capsys):
    data = shutil.copytree(colours / "train", tmp_path / "data")
    (data / "red/cut.png").write_bytes((data / "red/000.png").read_bytes()[:200])
    before = sorted(data.rglob("*"))
    ldsnet.train(data, out=tmp_path / "run", **TINY | {"quiet": False})
    said = capsys.readouterr().err
    assert said.index("red/cut.png: the file is cut short") < said.index("epoch 1")
    assert "\x1b" not in said
    assert "red/cut.png" in (tmp_path / "run/report.html").read_text("utf-8")
    assert sorted(data.rglob("*")) == before


@pytest.mark.parametrize("epochs", [0, 1])
def test_one_image_a_class_is_enough(epochs, tmp_path):
    run = ldsnet.train(
        colour_folders(tmp_path / "data", 1), out=tmp_path / "run", **TINY | {"epochs": epochs}
    )
    assert run.results == {}
    found = run.predict(tmp_path / "data")
    assert all(np.isfinite(each.confidence) for each in found)
    if not epochs:
        assert [each.label for each in found] == run.classes and min(each.confidence for each in found) > 0.5


def test_a_rare_class_is_learnt_and_balance_gives_it_more(tmp_path):
    random = np.random.default_rng(0)
    for split, counts in {"train": (150, 8), "test": (60, 60)}.items():
        for name, grey, count in zip(("common", "rare"), (110, 140), counts, strict=True):
            (tmp_path / "data" / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.normal(random.normal(grey, 18), 5, (8, 8)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / "data" / split / name / f"{number}.png")
    options = TINY | {"epochs": 0, "holdout": 0}
    plain, balanced = (
        ldsnet.train(tmp_path / "data", out=tmp_path / str(b), balance=b, **options).results["test"]
        for b in (False, True)
    )
    assert balanced["classes"]["rare"]["recall"] > plain["classes"]["rare"]["recall"] + 0.1 > 0.45
    assert min(plain["accuracy"], balanced["accuracy"]) > 0.65


def test_a_wrong_label_heads_the_suspects(tmp_path):
    data = colour_folders(tmp_path / "data", 25)
    (data / "red/003.png").rename(data / "blue/=wrong.png")
    ldsnet.train(data, out=tmp_path / "run", **TINY | {"epochs": 0})
    first = next(csv.DictReader((tmp_path / "run/suspects.csv").open(encoding="utf-8-sig")))
    assert first["path"].endswith("blue/=wrong.png")
    assert first["label"] == "blue" != first["suggested"]


def test_tuning_does_not_hide_a_wrong_label(tmp_path):
    data = colour_folders(tmp_path / "data", 12)
    (data / "red/003.png").rename(data / "blue/wrong.png")
    # At this size the network ends in three dense layers, one of them before its pooling.
    options = {
        "model": "mobilenetv3_small_050",
        "image_size": 32,
        "quiet": True,
        "keep": "last",
        "head": "native",
    }
    start = ldsnet.train(data, out=tmp_path / "start", weights="none", epochs=1, batch_size=8, **options)
    for epochs in (0, 3):
        ldsnet.train(
            data, out=tmp_path / str(epochs), weights=start.path, epochs=epochs, tune=0, lr=0.01, **options
        )
    before, after = (list(csv.reader((tmp_path / name / "suspects.csv").open())) for name in "03")
    assert len(before) > 1 and [row[:3] for row in before] == [row[:3] for row in after]


def test_a_shelf_that_holds_only_some_frozen_outputs_changes_nothing(classifier, colours, tmp_path):
    options = {"weights": classifier.path, "epochs": 2, "keep": "last", "precision": "float32", "quiet": True}
    for name, gigabytes in (("all", 1), ("some", 6e-5), ("none", 0)):
        ldsnet.train(colours, out=tmp_path / name, cache_gb=gigabytes, batch_size=8, **options)
        torch.testing.assert_close(
            weights_of(tmp_path / name), weights_of(tmp_path / "all"), atol=1e-4, rtol=1e-3
        )


def test_tuning_starts_from_a_softer_head_than_the_one_saved(classifier, colours, tmp_path, monkeypatch):
    seen = {}

    def look(stepper, *_):
        seen.update(saved=weights_of(tmp_path), head=stepper.learner.model.network.fc.weight.detach())
        raise ZeroDivisionError

    monkeypatch.setattr(Stepper, "take", look)
    with pytest.raises(ZeroDivisionError):
        ldsnet.train(colours, weights=classifier.path, out=tmp_path, device="cpu", quiet=True)
    calibrated = seen["saved"]["network.fc.weight"] / seen["saved"]["temperature"]
    torch.testing.assert_close(seen["head"], SOFTENING * calibrated)


def test_a_batch_too_small_to_share_is_named(colours, tmp_path, capsys):
    ldsnet.train(colours, out=tmp_path, **TINY | {"accumulate": 4, "steps": 1, "quiet": False})
    assert "sees only 2 images" in capsys.readouterr().err


def test_divergence_stops_with_advice_and_keeps_the_best_model(classifier, colours, tmp_path):
    with pytest.raises(Diverged, match="best model so far.*--lr"):
        ldsnet.train(colours, weights=classifier.path, out=tmp_path, optimizer="sgd", lr=1e30, quiet=True)
    assert ldsnet.evaluate(tmp_path, colours, quiet=True)["accuracy"] == 1


def test_nothing_is_overwritten(classifier, colours, tmp_path, monkeypatch):
    before = weights_of(classifier.path)
    with pytest.raises(ldsnet.InputError, match="already holds a run"):
        ldsnet.train(colours, out=classifier.path, **TINY)
    torch.testing.assert_close(weights_of(classifier.path), before)
    with (
        RunFolder(tmp_path / "busy").locked(),
        pytest.raises(ldsnet.InputError, match="another run is writing"),
    ):
        ldsnet.train(colours, out=tmp_path / "busy", **TINY)
    monkeypatch.chdir(colour_folders(tmp_path / "photos"))
    runs = [ldsnet.train(".", **TINY | {"epochs": 0}) for _ in range(2)]
    assert [run.path.as_posix() for run in runs] == ["runs/photos", "runs/photos-2"]
    assert runs[0].manifest.fingerprint == runs[1].manifest.fingerprint


def test_tensorboard_gets_each_epoch(colours, tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = ldsnet.train(colours, out=tmp_path, tensorboard=True, **TINY)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in logged] == pytest.approx([epoch.train_loss for epoch in run.history])


def test_compare_pairs_the_arms_and_goes_on_where_it_stopped(classifier, colours, tmp_path):
    options = {"weights": classifier.path, "tune": 0, "epochs": 1, "out": tmp_path, "quiet": True}
    first = ldsnet.compare(colours, {"refit": ["off", "guarded"]}, seeds=1, **options)
    written = (tmp_path / "refit=off/seed-0/model.safetensors").stat().st_mtime_ns
    result = ldsnet.compare(colours, {"refit": ["off", "guarded"]}, seeds=2, **options)
    off, guarded = result["arms"]
    assert first["arms"][1]["interval"] is None
    assert (tmp_path / "refit=off/seed-0/model.safetensors").stat().st_mtime_ns == written
    assert guarded["interval"][0] <= guarded["difference"] <= guarded["interval"][1]
    assert guarded["difference"] == pytest.approx(guarded["mean"] - off["mean"])
    assert json.loads((tmp_path / "comparison.json").read_text("utf-8")) == result
    assert Image.open(result["plot"]).width > 500
    with pytest.raises(ldsnet.InputError, match="epochs = 1, not 4"):
        ldsnet.compare(colours, {"refit": ["off", "paper"]}, **options | {"epochs": None})
    alone = ldsnet.evaluate(guarded["runs"][1], colours, quiet=True)
    assert ldsnet.load(guarded["runs"][1]).results["test"]["loss"] == pytest.approx(alone["loss"], abs=1e-5)


@given(st.integers(2, 300), st.integers(2, 64), st.integers(1, 4))
def test_every_image_is_in_one_batch_and_none_is_alone(images, size, processes):
    shards = [np.arange(rank, images, processes) for rank in range(processes)]
    schedule = Schedule(Recipe(batch_size=size), [len(shard) for shard in shards])
    steps = list(zip(*(schedule.batches(shard, 1, rank) for rank, shard in enumerate(shards)), strict=True))
    batches = [np.concatenate(step) for step in steps]
    assert sorted(np.concatenate(batches)) == list(range(images))
    assert [len(batch) for batch in batches] == [schedule.images(step) for step in range(len(steps))]
    assert all(len(batch) == size for batch in batches[:-1]) and len(batches[-1]) > 1


def test_the_papers_rate_falls_at_epochs_82_and_122():
    schedule = Schedule(
        Recipe(epochs=164, batch_size=128, schedule="step", drops=(81, 121), drops_of=164), [50_000]
    )
    rates = [schedule.rate((epoch - 1) * 391 + step) for epoch in (82, 122) for step in (-1, 0)]
    assert rates == pytest.approx([1, 0.1, 0.1, 0.01])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_optimiser_gets_gradients_of_the_clipped_norm(precision, colours, tmp_path):
    norms = []

    def measure(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        norms.append(float(torch.nn.utils.get_total_norm([weight.grad for weight in weights])))
        assert getattr(optimizer, "grad_scale", None) is None  # or it would divide them once more

    with register_optimizer_step_pre_hook(measure):
        ldsnet.train(colours, out=tmp_path, clip_norm=0.01, precision=precision, **TINY)
    assert norms[-3:] == pytest.approx([0.01] * 3, rel=1e-3)


def test_augmentation_only_moves_and_mirrors():
    torch.manual_seed(0)
    image = torch.rand(1, 3, 8, 8)
    padded = torch.nn.functional.pad(image[0], (1, 1, 1, 1))
    moved = [padded[:, y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    forms = torch.stack(moved + [each.flip(2) for each in moved])
    matches = (augmented(image.expand(300, -1, -1, -1), True, 0.125)[:, None] == forms).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"cache_gb": 0}, {"precision": "float16"}], ids=str)
def test_cuda_learns_and_repeats_itself(options, colours, tmp_path):
    for name in "ab":
        run = ldsnet.train(
            colours, out=tmp_path / name, device="cuda", deterministic=True, **TINY | {"epochs": 4} | options
        )
    assert run.results["test"]["accuracy"] > 0.9
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"cache_gb": 0}, {"precision": "float16"}], ids=str)
def test_a_step_on_cuda_never_waits_for_the_device(options, colours, tmp_path, monkeypatch):
    take = Stepper.take

    def strictly(stepper, step, captured):
        torch.cuda.set_sync_debug_mode(
            "error" if step.number > 5 else "default"
        )  # cuDNN times each new shape
        try:
            return take(stepper, step, captured)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Stepper, "take", strictly)
    assert len(ldsnet.train(colours, out=tmp_path, device="cuda", **TINY | options).history) == 2
