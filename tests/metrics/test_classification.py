import json
import math

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats
from sklearn import calibration, metrics

from ldsnet.metrics.classification import answers_of, paired_interval, score_classes, wilson_interval


def score_of(probabilities, truth, classes):
    return score_classes(answers_of(probabilities, truth, classes), classes)


@pytest.fixture(scope="module")
def scored():
    rng = np.random.default_rng(0)
    truth = rng.choice(8, 500, p=np.arange(1, 9) / 36)
    probabilities = special.softmax(2 * rng.normal(size=(500, 8)) + 3 * np.eye(8)[truth], axis=1)
    return probabilities, truth, score_of(probabilities, truth, list("abcdefgh"))


def test_overall_figures_equal_scikit_learns(scored):
    probabilities, truth, score = scored
    predicted = probabilities.argmax(axis=1)
    assert score.accuracy == approx(metrics.accuracy_score(truth, predicted))
    assert score.balanced_accuracy == approx(metrics.balanced_accuracy_score(truth, predicted))
    assert score.top5 == approx(metrics.top_k_accuracy_score(truth, probabilities, k=5))
    assert score.loss == approx(metrics.log_loss(truth, probabilities))


def test_class_figures_equal_scikit_learns(scored):
    probabilities, truth, score = scored
    predicted = probabilities.argmax(axis=1)
    precision, recall, _, support = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    assert np.array(list(score.per_class.values())) == approx(np.column_stack([precision, recall, support]))
    matrix = metrics.confusion_matrix(truth, predicted)
    assert score.confusion == {pair: count for pair, count in np.ndenumerate(matrix) if count}


def test_calibration_equals_scikit_learns(scored):
    probabilities, truth, score = scored
    confidence = probabilities.max(axis=1)
    right = probabilities.argmax(1) == truth
    accuracies, means = calibration.calibration_curve(right, confidence, n_bins=15, strategy="uniform")
    counts, _ = np.histogram(confidence, bins=15, range=(0, 1))
    assert [each.accuracy for each in score.bins] == approx(accuracies)
    assert score.calibration_error == approx(np.average(abs(accuracies - means), weights=counts[counts > 0]))


@pytest.mark.parametrize(("right", "total"), [(0, 7), (1, 1), (10, 10), (81, 263), (2755, 2985)])
def test_the_interval_is_wilsons_and_holds_the_share(right, total):
    low, high = wilson_interval(right, total)
    assert (low, high) == approx(tuple(stats.binomtest(right, total).proportion_ci(method="wilson")))
    assert low <= right / total <= high


def test_an_unknown_class_is_wrong_and_has_no_loss():
    # The last class is the likeliest, so that -1 used as an index would count as right.
    score = score_of(np.array([[0.1] * 5 + [0.5]] * 2), np.array([5, -1]), list("abcdef"))
    assert (score.accuracy, score.top5, score.loss) == (0.5, 0.5, approx(math.log(2)))
    assert score.per_class["f"] == (0.5, 1.0, 1)
    assert score.confusion == {(5, 5): 1, (-1, 5): 1}


def test_a_class_with_no_images_does_not_lower_balanced_accuracy():
    score = score_of(np.eye(3)[:2], np.array([0, 1]), list("abc"))
    assert score.balanced_accuracy == 1
    assert score.per_class["c"] == (None, None, 0)
    assert score.top5 is None


def test_ties_do_not_flatter_top5():
    assert score_of(np.full((10, 10), 0.1), np.arange(10), list("abcdefghij")).top5 == 0.5


@pytest.mark.parametrize("truth", [[1, 1], [-1, -1]])
def test_the_worst_predictions_still_give_strict_json(truth):
    figures = score_of(np.eye(2, dtype=np.float32), np.array(truth), ["a", "b"]).as_dict()
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


def test_json_gives_top5_as_an_error(scored):
    score = scored[2]
    assert score.as_dict()["top5_error"] == approx(1 - score.top5)


@pytest.mark.parametrize(("shape", "images"), [((0, 2), 0), ((3, 2), 2), ((2, 3), 2), ((2,), 2)])
def test_probabilities_of_the_wrong_shape_are_refused(shape, images):
    with pytest.raises(ValueError, match="shape"):
        score_of(np.ones(shape), np.zeros(images, int), ["a", "b"])


def test_the_paired_interval_is_the_t_tests():
    first, second = np.array([0.88, 0.89, 0.875]), np.array([0.86, 0.872, 0.87])
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert paired_interval(first - second) == approx(((first - second).mean(), *expected))


def test_one_pair_bounds_nothing():
    assert paired_interval([0.5]) == (0.5, -math.inf, math.inf)


def interval_of(right, groups):
    answers = answers_of(np.eye(2)[right.astype(int)], np.ones(len(right), int), "ab")
    return score_classes(answers, "ab", groups).interval


def test_groups_of_one_give_the_plain_interval():
    right = np.arange(50) % 7 > 0
    assert (
        interval_of(right, 3 * np.arange(50)) == interval_of(right, None) == approx(wilson_interval(42, 50))
    )


@pytest.mark.parametrize("right", [0, 15, 20])
def test_copies_that_are_right_or_wrong_together_count_once(right):
    groups = np.repeat(np.arange(20), 30)
    assert interval_of(groups < right, groups) == approx(wilson_interval(right, 20))


def test_groups_whose_mistakes_are_independent_cost_little():
    right = np.random.default_rng(0).random(3000) < 0.8
    assert np.ptp(interval_of(right, np.arange(3000) // 10)) < 1.15 * np.ptp(interval_of(right, None))


def test_one_group_counts_as_one_image():
    assert interval_of(np.ones(100, bool), np.zeros(100, int)) == wilson_interval(1, 1)


@pytest.mark.parametrize(
    ("count", "accuracy", "correlation"), [(8, 0.7, 0.2), (30, 0.97, 0.5), (80, 0.9, 0.9)]
)
def test_the_interval_covers_the_truth_with_uneven_groups(count, accuracy, correlation):
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        groups = np.repeat(np.arange(count), random.geometric(0.05, count))
        chances = random.beta(*np.array([accuracy, 1 - accuracy]) * (1 / correlation - 1), count)
        low, high = interval_of(random.random(len(groups)) < chances[groups], groups)
        covered += low <= accuracy <= high
    assert covered / 300 > 0.92


def test_groups_of_the_wrong_length_are_refused():
    with pytest.raises(ValueError, match="3 images, but groups for 2"):
        interval_of(np.ones(3, bool), np.arange(2))
