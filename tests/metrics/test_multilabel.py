import json

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from ldsnet.metrics.multilabel import best_thresholds, score_labels


def sample(images, offsets, seed=0):
    """Calibrated probabilities, and truth drawn from them. A lower offset makes a rarer label."""
    random = np.random.default_rng(seed)
    probabilities = expit(3 * random.normal(size=(images, len(offsets))) + offsets)
    return probabilities, random.random(probabilities.shape) < probabilities


def score_of(probabilities, truth, groups=None):
    count = truth.shape[1]
    return score_labels(probabilities, truth, list(map(str, range(count))), [0.4] * count, groups)


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_figures_equal_scikit_learns_with_and_without_ties(decimals):
    probabilities, truth = sample(900, [1, -2, -6])
    probabilities = probabilities.round(decimals)
    score = score_of(probabilities, truth)
    assert score.map == approx(metrics.average_precision_score(truth, probabilities))
    assert score.micro_f1 == approx(metrics.f1_score(truth, probabilities >= 0.4, average="micro"))
    expected = np.column_stack(
        metrics.precision_recall_fscore_support(truth, probabilities >= 0.4, average=None)
    )
    assert np.array([figures[1:5] for figures in score.per_label.values()]) == approx(expected)


def test_a_curve_is_short_and_lies_on_scikit_learns():
    probabilities, truth = sample(2000, [0])
    curve = score_of(probabilities, truth).per_label["0"].curve
    precision, recall, confidence = metrics.precision_recall_curve(truth[:, 0], probabilities[:, 0])
    nearest = abs(confidence[:, None] - curve["confidence"]).argmin(axis=0)
    assert 100 < len(nearest) <= 200
    assert curve["precision"] == approx(precision[nearest], abs=2e-3)
    assert curve["recall"] == approx(recall[nearest], abs=2e-3)


def test_a_label_with_no_positive_is_left_out_of_the_mean():
    probabilities, truth = sample(100, [0, -40])
    score = score_of(probabilities, truth)
    assert score.map == score.per_label["0"].ap
    assert score.per_label["1"][:5] == (None, None, None, None, 0)
    figures = score.as_dict(curves=True)
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures
    assert "curve" not in score.as_dict()["classes"]["0"]


def test_no_positive_at_all_scores_zero():
    probabilities, truth = sample(10, [-40, -40])
    score = score_of(probabilities, truth)
    assert (score.map, score.interval, score.micro_f1) == (0, (0, 0), 0)
    assert best_thresholds(probabilities, truth).tolist() == [0.5, 0.5]


def test_the_interval_is_as_wide_as_the_spread_over_new_samples():
    samples = [sample(300, [0, -1, -2], seed) for seed in range(100)]
    spread = np.std([metrics.average_precision_score(truth, given) for given, truth in samples])
    widths = [np.ptp(score_of(*one).interval) for one in samples[:5]]
    assert np.mean(widths) == approx(2 * 1.96 * spread, rel=0.2)


def test_the_interval_counts_copies_once():
    probabilities, truth = sample(200, [0, -2])
    groups = np.repeat(np.arange(200), 9)
    copied = score_of(probabilities[groups], truth[groups], groups)
    assert copied.interval == approx(score_of(probabilities, truth).interval, abs=0.002)


@pytest.mark.parametrize(("images", "labels"), [(0, 2), (4, 3)])
def test_the_wrong_shape_is_refused(images, labels):
    with pytest.raises(ValueError, match="shapes"):
        score_labels(np.ones((images, labels)), np.ones((images, labels), bool), "ab", [0.5, 0.5])


def test_thresholds_follow_each_labels_own_scale():
    probabilities, truth = sample(3000, [0, 0])
    probabilities[:, 1] /= 5
    thresholds = best_thresholds(probabilities, truth)
    for label in range(2):
        precision, recall, _ = metrics.precision_recall_curve(truth[:, label], probabilities[:, label])
        reached = metrics.f1_score(truth[:, label], probabilities[:, label] >= thresholds[label])
        assert reached > (2 * precision * recall / (precision + recall)).max() - 0.005


def test_a_lone_positive_that_was_missed_does_not_put_its_label_on_every_image():
    probabilities, truth = sample(500, [0, -9])
    truth[:, 1] = probabilities[:, 1] == np.sort(probabilities[:, 1])[50]
    assert (probabilities >= best_thresholds(probabilities, truth))[:, 1].mean() < 0.02
