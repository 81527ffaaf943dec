import numpy as np
import pytest

from ragmeter.stats.paired import paired_difference
from ragmeter.stats.verdict import Evidence, Rule, decide, decide_among, questions_needed

IMPROVE, NO_REGRESSION = Rule(), Rule(policy="no-regression")


def moved(gain, sd=0.1, n=100, **options):
    moves = gain + sd * np.resize([-1, 1], n)
    return paired_difference(0.5 - moves / 2, 0.5 + moves / 2, **options)


def verdict(rule, coverage=None, **metrics):
    return decide(Evidence(metrics, coverage or {}), rule)


@pytest.mark.parametrize(
    ("rule", "metrics", "expected", "words"),
    [
        (IMPROVE, {"overall": moved(0.1), "recall": moved(0)}, "ship", "every guardrail holds"),
        (IMPROVE, {"overall": moved(-0.04)}, "shelve", "overall is worse by 0.040"),
        (IMPROVE, {"overall": moved(0.2), "recall": moved(-0.12)}, "shelve", "recall is worse by 0.120"),
        (IMPROVE, {"overall": moved(0.2), "recall": moved(-0.04)}, "ship", "better by 0.200"),
        (IMPROVE, {"overall": moved(0.2), "recall": moved(-0.09)}, "inconclusive", "recall could be worse"),
        (IMPROVE, {"overall": moved(0.2), "noise": moved(0.2, lower_is_better=True)}, "shelve", "noise is worse"),
        (IMPROVE, {"overall": moved(-0.2, lower_is_better=True)}, "ship", "better by 0.200"),
        (NO_REGRESSION, {"overall": moved(-0.7, n=4)}, "inconclusive", "overall is worse by 0.700"),
        (IMPROVE, {"overall": moved(0)}, "shelve", "worth having"),
        (IMPROVE, {"overall": moved(0.03, sd=0.3)}, "inconclusive", "fit both"),
        (IMPROVE, {"overall": moved(0.05, sd=0, n=30)}, "inconclusive", "fit both"),
        (NO_REGRESSION, {"overall": moved(0, sd=0, n=3)}, "ship", "No score differs"),
        (NO_REGRESSION, {"overall": moved(-0.02, sd=0.01)}, "ship", "ruled out"),
        (NO_REGRESSION, {"overall": moved(0), "recall": moved(-0.05)}, "shelve", "recall is worse"),
        (NO_REGRESSION, {"overall": moved(0, sd=0.3, n=20)}, "inconclusive", "too few to prove a loss"),
    ],
)
def test_the_policies(rule, metrics, expected, words):
    found = verdict(rule, **metrics)
    assert found.verdict == expected
    assert words in found.reason
    assert found.questions_needed > 0 if expected == "inconclusive" else found.questions_needed is None


@pytest.mark.parametrize(("gained", "lost"), [(14, 5), (9, 4)])
def test_a_gain_that_mcnemars_test_does_not_show_does_not_ship(gained, lost):
    ties = [1] * (100 - gained - lost)
    found = paired_difference([0] * gained + [1] * lost + ties, [1] * gained + [0] * lost + ties)
    assert verdict(IMPROVE, overall=found).verdict == "inconclusive"


@pytest.mark.parametrize("rule", [IMPROVE, NO_REGRESSION])
def test_low_coverage_of_any_metric_comes_first(rule):
    found = verdict(rule, {"recall": 0.949}, overall=moved(0.3))
    assert (found.verdict, found.questions_needed) == ("inconclusive", None)
    assert "94% of the questions pair on recall" in found.reason
    assert verdict(rule, {"recall": 0.95}, overall=moved(0.3)).verdict == "ship"
    assert verdict(rule).verdict == "inconclusive"


def test_many_candidates_raise_the_bar():
    lucky, others = Evidence({"overall": moved(0.08, sd=0.32)}, {}), [Evidence({"overall": moved(0)}, {})] * 4
    assert decide(lucky, IMPROVE).verdict == "ship"
    assert decide_among([lucky, *others], IMPROVE)[0].verdict == "inconclusive"


def test_questions_needed_ignores_the_gain_seen_and_counts_padding_guardrails_and_groups():
    alone = questions_needed({"overall": moved(0.01, 0.05, 20)}, IMPROVE)
    assert alone == questions_needed({"overall": moved(0.04, 0.05, 20)}, IMPROVE)
    assert alone + 20 > 5 * 7.85 * (0.05 / 0.05) ** 2
    assert questions_needed({"overall": moved(0.01, 0.05, 20), "recall": moved(0, 0.5, 20)}, IMPROVE) > 2 * alone
    assert questions_needed({"overall": moved(0.01, 0.05, 20, groups=[0, 1, 2, 3] * 5)}, IMPROVE) > 2 * alone


@pytest.mark.parametrize("sd", [0.05, 0.2])
def test_questions_needed_gives_the_rule_its_power(sd):
    n = 30 + questions_needed({"overall": moved(0, sd, 30), "recall": moved(0, 0.3, 30)}, IMPROVE)
    rng = np.random.default_rng(0)

    def drawn(gain, spread):
        moves = rng.normal(gain, spread, n)
        return paired_difference(0.5 - moves / 2, 0.5 + moves / 2)

    ships = [verdict(IMPROVE, overall=drawn(0.05, sd), recall=drawn(0, 0.3)).verdict == "ship" for _ in range(300)]
    assert 0.74 < np.mean(ships) < 0.88
