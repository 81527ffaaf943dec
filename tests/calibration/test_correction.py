import numpy as np
import pytest

from ragmeter.calibration.agreement import clusters
from ragmeter.calibration.correction import correct
from ragmeter.calibration.labels import draw
from ragmeter.calibration.verdicts import PassMark
from ragmeter.models.rows import Answer, Case, Row, Score
from ragmeter.stats.agreement import corrected_rate

CUT = PassMark(0.5, lower_is_better=False)


def rows_of(verdicts, group_size=1):
    return [
        Row(
            position=at,
            case=Case(id=str(at), user_input=str(at), group=str(at // group_size)),
            answer=Answer(),
            scores={"m": Score.of(float(verdict))},
        )
        for at, verdict in enumerate(verdicts)
    ]


def corrected(rows, marks):
    given = {row.position: mark for row, mark in zip(draw("run", rows, "m"), marks, strict=False) if mark}
    return correct("run", rows, "m", CUT, given, "person")


def test_independent_rows_get_plain_ppi():
    rows = rows_of([1, 1, 0] * 20)
    judged = [row.scores["m"].value for row in draw("run", rows, "m")]
    labels = [0.0] * 4 + judged[4:20]
    found = corrected(rows, ["pass" if label else "fail" for label in labels])
    plain = corrected_rate(labels, judged[:20], judged[20:])
    assert (found.rate, *found.ci) == pytest.approx((plain.mean, plain.low, plain.high))


def test_labels_past_a_gap_are_no_random_sample():
    rows = rows_of([1] * 60)
    assert corrected(rows, ["pass"] * 12 + [None] + ["fail"] * 30) == corrected(rows, ["pass"] * 12)
    picked = corrected(rows, [None, "fail"] * 30)
    assert picked.rate is None
    assert "without a verdict" in picked.reason


def test_the_interval_allows_any_verdict_on_skipped_rows():
    rows, given = rows_of([1] * 60), ["pass", "fail"] * 8
    skipping = corrected(rows, given + ["skip"] * 4)
    assert skipping.rate == 0.5
    assert skipping.ci == (corrected(rows, given + ["fail"] * 4).ci[0], corrected(rows, given + ["pass"] * 4).ci[1])
    assert corrected(rows, given + ["skip"] * 6).rate is None


@pytest.mark.parametrize("group_size", [1, 10])
def test_the_interval_covers_the_true_rate_with_50_labels_on_300_answers(group_size):
    chance, covered, trials = np.random.default_rng(0), 0, 100
    both = [rows_of([verdict] * 300, group_size) for verdict in (0, 1)]
    for trial in range(trials):
        truth = np.repeat(chance.random(300 // group_size) < 0.7, group_size)
        rows = [both[int(passed)][at] for at, passed in enumerate(truth | (chance.random(300) < 0.4))]
        sample = draw(str(trial), rows, "m")[:50]
        marks = {row.position: "pass" if truth[row.position] else "fail" for row in sample}
        low, high = correct(str(trial), rows, "m", CUT, marks, "person").ci
        covered += low <= 0.7 <= high
    assert covered / trials >= 0.93


def test_a_question_links_the_groups_that_it_is_in():
    cases = [("a", "Why?", "x"), ("b", "How?", "y"), ("c", "Why?", "y"), ("d", "Who?", None), ("e", "When?", None)]
    rows = [Row(position=0, case=Case(id=i, user_input=q, group=g), answer=Answer()) for i, q, g in cases]
    keys = clusters(rows)
    assert (len(set(keys[:3])), len(set(keys))) == (1, 3)
