import numpy as np
import pytest

from ragmeter.stats.agreement import (
    Confusion,
    agreement,
    auc,
    compare_judges,
    corrected_rate,
    judge_changed,
    tune_threshold,
)
from ragmeter.stats.intervals import estimate_mean, wilson


def judged(both_pass, both_fail, lenient, strict):
    counts = [both_pass, both_fail, lenient, strict]
    return np.repeat([1.0, 0.0, 1.0, 0.0], counts), np.repeat([True, False, False, True], counts)


def test_a_judge_can_agree_nine_times_in_ten_with_a_poor_kappa():
    found = agreement(*judged(881, 19, 52, 48))
    assert found.confusion == Confusion(881, 19, 52, 48)
    assert (found.rate.mean, found.kappa) == pytest.approx((0.9, 0.22), abs=0.005)
    assert (found.rate.low, found.rate.high) == pytest.approx(wilson(0.9, 1000))
    assert agreement(*judged(88, 2, 8, 2)).kappa == pytest.approx(0.2424, abs=1e-4)


@pytest.mark.parametrize(
    ("right", "wrong", "standing"), [(26, 4, "needs_more_labels"), (90, 10, "clears"), (65, 35, "misses")]
)
def test_the_bar_is_decided_on_the_interval(right, wrong, standing):
    assert agreement(*judged(right, 0, wrong, 0)).standing == standing


def test_labels_needed_would_settle_it():
    total = 30 + agreement(*judged(27, 0, 3, 0)).labels_needed
    assert wilson(0.9, total - 1)[0] < 0.8 <= wilson(0.9, total)[0]
    assert agreement(*judged(24, 0, 6, 0)).labels_needed is None


def test_labels_of_one_kind_give_no_kappa_auc_or_threshold():
    scores, labels = judged(20, 0, 0, 0)
    found = agreement(scores, labels)
    assert (found.kappa, found.auc, tune_threshold(scores, labels)) == (None, None, None)


def test_auc_counts_ties_as_half():
    assert auc([0.9, 0.5, 0.5, 0.1], [True, True, False, False]) == 0.875


def test_a_tuned_threshold_finds_the_real_cut():
    scores = np.linspace(0, 1, 200)
    found = tune_threshold(scores, scores > 0.8)
    assert found.value == pytest.approx(0.8, abs=0.005)
    assert found.held_out.mean > 0.98


def test_a_threshold_tuned_on_noise_earns_no_credit_on_held_out_labels():
    draws = [np.random.default_rng(seed).random((2, 30)) for seed in range(60)]
    assert np.mean([tune_threshold(scores, coin > 0.5).held_out.mean for scores, coin in draws]) < 0.54


def test_two_judges_are_compared_on_the_labels_where_they_part():
    found = compare_judges([0] * 14 + [1] * 5 + [1] * 31, [1] * 14 + [0] * 5 + [1] * 31, [True] * 50)
    assert (found.difference, found.p_value) == pytest.approx((0.18, 0.0636), abs=5e-5)


def test_labels_take_out_a_lenient_judges_bias_and_the_judge_narrows_their_interval():
    scores, labels = judged(30, 14, 6, 0)
    found, alone = corrected_rate(labels, scores, np.tile(scores, 5)), estimate_mean(labels, range(50))
    assert found.mean == pytest.approx(0.6)
    assert alone.low < found.low < found.high < alone.high
    assert corrected_rate(labels, scores, []) == alone
    assert corrected_rate(labels, scores, np.ones(250)).mean > 0.7


def test_the_canary_allows_for_the_judges_own_noise():
    assert judge_changed(0, 60, 8, 30)
    assert not judge_changed(10, 60, 8, 30)
    assert not judge_changed(0, 60, 2, 30)
