import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ragmeter.stats.agreement import CANARY_ALPHA, judge_changed
from ragmeter.stats.paired import by_category, holm, mcnemar, paired_difference, pass_flips, sign_flip


@pytest.mark.parametrize(("gained", "lost", "p_value"), [(14, 5, 0.0636), (9, 4, 0.2668), (0, 0, 1), (3, 3, 1)])
def test_on_passes_and_failures_the_test_is_mcnemars(gained, lost, p_value):
    base, candidate = [0] * gained + [1] * lost + [1] * 40, [1] * gained + [0] * lost + [1] * 40
    found = paired_difference(base, candidate)
    assert found.p_value == mcnemar(gained, lost) == pass_flips(base, candidate).p_value
    assert found.p_value == pytest.approx(p_value, abs=5e-5)
    assert (found.wins, found.losses, found.ties) == (gained, lost, 40)


def exact_p(whole_numbers):
    chances = np.ones(1)
    for size in np.abs(whole_numbers):
        chances = (np.pad(chances, (0, 2 * size)) + np.pad(chances, (2 * size, 0))) / 2
    return chances[np.abs(np.arange(len(chances)) - len(chances) // 2) >= abs(sum(whole_numbers))].sum()


@pytest.mark.parametrize(("n", "tolerance"), [(8, 1e-9), (40, 1e-9), (250, 1e-9), (300, 0.01), (2000, 0.01)])
def test_the_sign_flip_test_matches_a_full_count_on_shares(n, tolerance):
    rng = np.random.default_rng(n)
    twelfths = rng.choice([3, 4, 6, 12], n) * np.where(rng.random(n) < 0.5 + 1 / n**0.5, 1, -1)
    assert sign_flip(twelfths / 12) == pytest.approx(exact_p(twelfths), rel=tolerance)


def test_the_grid_is_close_to_a_full_count_on_continuous_scores():
    moves = np.random.default_rng(1).normal(0.1, 0.3, 18)
    sums = np.zeros(1)
    for move in moves:
        sums = np.concatenate([sums + move, sums - move])
    assert sign_flip(moves) == pytest.approx(np.mean(np.abs(sums) >= abs(moves.sum()) - 1e-12), rel=0.01)


def test_four_large_moves_among_thousands_of_tiny_ones_are_not_significant():
    tiny = np.random.default_rng(0).normal(0, 1e-4, 3000)
    assert sign_flip(np.append(tiny, [1, 1, 1, 1])) > 0.05


@pytest.mark.parametrize("moves", [np.ones(10_000), np.linspace(0.5, 1, 10_000)])
def test_a_p_value_is_never_zero(moves):
    assert 0 < sign_flip(moves) < 1e-100


def test_the_interval_is_a_t_interval_on_padded_differences_and_the_difference_is_not_padded():
    moves = np.linspace(-0.1, 0.3, 30)
    found = paired_difference(np.full(30, 0.5), 0.5 + moves)
    assert found.difference == pytest.approx(0.1)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp([*moves, -1, 1], 0).confidence_interval())
    assert found.least_gain == pytest.approx(stats.ttest_1samp([*moves, -1, 1], 0).confidence_interval(0.9).low)


def test_whole_groups_are_flipped():
    found = paired_difference([0] * 40, [1] * 40, np.arange(40) // 10)
    assert found.p_value == pass_flips([False] * 40, [True] * 40, np.arange(40) // 10).p_value == 0.125


def test_one_group_shows_nothing():
    found = paired_difference([0.2] * 50, [0.9] * 50, ["manual"] * 50)
    assert (found.low, found.high, found.p_value) == (-1, 1, 1)


def test_where_lower_is_better_a_fall_wins():
    found = paired_difference([0.5] * 50, [0.2] * 50, lower_is_better=True)
    assert (found.difference, found.gain, found.wins) == pytest.approx((-0.3, 0.3, 50))
    assert 0 < found.gain_interval[0] < found.least_gain


def test_rounding_is_a_tie():
    assert paired_difference([0.1 + 0.2] * 30, [0.3] * 30).ties == 30


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.sampled_from([1, 2, None, None])), min_size=1, max_size=40)
)
def test_swapping_the_systems_mirrors_the_result(rows):
    base, candidate, groups = zip(*rows, strict=True)
    forth, back = paired_difference(base, candidate, groups), paired_difference(candidate, base, groups)
    assert (forth.low, forth.high, forth.p_value) == pytest.approx((-back.high, -back.low, back.p_value))
    assert -1 <= forth.low <= forth.high <= 1
    assert 0 < forth.p_value <= 1


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_categories_carry_holms_correction():
    found = by_category([0] * 13, [1] * 6 + [0] * 7, ["billing"] * 6 + ["setup"] * 6 + [None])
    assert {name: result.p_value for name, result in found.items()} == pytest.approx({"billing": 2 / 32, "setup": 1})


@pytest.mark.parametrize(("before", "now"), [(0, 0), (0, 6), (0, 7), (5, 9), (5, 14), (60, 30), (20, 1)])
def test_a_rising_rate_is_fishers_test(before, now):
    expected = stats.fisher_exact([[now, 30 - now], [before, 60 - before]], "greater").pvalue
    assert judge_changed(before, 60, now, 30) == (expected < CANARY_ALPHA)
