import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ragmeter.stats.intervals import estimate_mean, wilson
from ragmeter.stats.planning import detectable_gain, interval_width


@pytest.mark.parametrize(
    ("n", "low", "high"), [(30, 0.627, 0.905), (100, 0.711, 0.867), (300, 0.751, 0.841), (1000, 0.774, 0.824)]
)
def test_pass_or_fail_scores_get_plain_wilson(n, low, high):
    found = estimate_mean([1] * (n * 4 // 5) + [0] * (n // 5), range(n))
    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-4)
    assert wilson(0.8, n) == pytest.approx(tuple(binomtest(n * 4 // 5, n).proportion_ci(method="wilson")))
    assert interval_width(n) == pytest.approx(high - low, abs=1e-3)


def test_graded_scores_get_an_effective_n_from_their_padded_variance():
    scores = [0.7, 0.8, 0.9] * 10
    padded = np.array([*scores, 0, 1])
    found = estimate_mean(scores, range(30))
    effective = 30 * padded.mean() * (1 - padded.mean()) / padded.var(ddof=1)
    assert (found.low, found.high) == pytest.approx(wilson(0.8, effective))


def test_repeats_are_averaged_first():
    assert estimate_mean([1, 1, 1, 0, 0.5], "aaaab") == estimate_mean([0.75, 0.5], "ab")


def test_copies_within_a_group_add_no_evidence():
    scores = [0.2, 0.9, 1.0, 0.7, 0.8, 1.0]
    copied, once = estimate_mean(np.repeat(scores, 5), range(30), np.arange(30) // 5), estimate_mean(scores, range(6))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_one_group_says_little_however_large():
    found = estimate_mean([0.8] * 200, range(200), ["manual"] * 200)
    assert found.high - found.low > 0.8


def test_a_question_without_a_group_is_its_own():
    assert estimate_mean([0.1, 0.5, 1], "abc", [None] * 3) == estimate_mean([0.1, 0.5, 1], "abc")


@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from(["a", "b", "c", None])), min_size=1))
def test_the_interval_holds_the_mean_and_groups_never_narrow_it(rows):
    scores, groups = zip(*rows, strict=True)
    plain, grouped = estimate_mean(scores, range(len(rows))), estimate_mean(scores, range(len(rows)), groups)
    assert 0 <= grouped.low <= plain.low + 1e-12
    assert plain.low <= plain.mean <= plain.high <= grouped.high + 1e-12
    assert plain.low < plain.high <= 1


@pytest.mark.parametrize("values", [[], [float("nan")]])
def test_no_data_is_refused(values):
    with pytest.raises(ValueError, match="at least one value"):
        estimate_mean(values, range(len(values)))


def test_a_hundred_questions_detect_a_tenth_and_five_detect_nothing():
    assert detectable_gain(100) == pytest.approx(0.097, abs=0.002)
    assert detectable_gain(5) is None


def test_intervals_and_drift_load_no_scipy():
    code = "import sys, ragmeter.stats.planning, ragmeter.stats.drift; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
