import pytest

import ragmeter as api
from doubles.judge import JudgeServer
from doubles.shop import Shop, evaluate, golden
from ragmeter.calibration.wording import _BAR
from ragmeter.stats.agreement import AGREEMENT_BAR
from ragmeter.stats.intervals import wilson
from ragmeter.store.store import Store


def odd(number):
    return number % 2


def faithfulness(ran, judge=0):
    return ran.json["judges"][judge]["metrics"]["faithfulness"]


def notes(run):
    return " ".join(run["notes"])


def test_the_figures_are_those_worked_out_by_hand(calibrate, answers):
    # Of 20 that the judge passes, 4 are labelled bad. Of 20 that it fails, 2 are labelled good.
    ran = calibrate(answers(40, label=lambda n: n > 7 if odd(n) else n < 4), "--json")
    found = faithfulness(ran)
    assert found["confusion"] == {"both_pass": 16, "both_fail": 18, "judge_lenient": 4, "judge_strict": 2}
    assert (found["agreement"], found["kappa"]) == pytest.approx((0.85, 0.7))
    assert found["auc"] == pytest.approx((16 / 18 + 18 / 22) / 2)
    assert found["ci"] == pytest.approx(wilson(0.85, 40))
    assert {row["id"] for row in found["disagreements"]} == {"q0", "q2", "q1", "q3", "q5", "q7"}
    assert (ran.code, found["standing"]) == (3, "needs_more_labels")
    assert found["labels_needed"] > 100


@pytest.mark.parametrize(("labels", "code", "words"), [(odd, 0, "clears 80%"), (lambda n: n < 10, 1, "misses 80%")])
def test_the_exit_code_follows_the_interval(calibrate, answers, labels, code, words):
    ran = calibrate(answers(20, label=labels))
    assert ran.code == code
    assert words in ran.out
    assert f"{AGREEMENT_BAR:.0%}" == _BAR


@pytest.mark.parametrize("field", ["group", "user_input"])
def test_related_rows_count_for_less_in_intervals_and_folds(calibrate, answers, field):
    ran = calibrate(answers(24, label=odd, **{field: lambda n: f"About {n % 3}"}), "--json")
    assert (ran.code, faithfulness(ran)["agreement"], faithfulness(ran)["threshold"]) == (3, 1, None)


def test_a_judge_no_better_than_passing_everything_is_called_that(calibrate, answers):
    ran = calibrate(answers(20, passes=lambda n: True, label=lambda n: True))
    assert "a judge that passed every answer would reach 1.000" in ran.out


def test_a_failed_row_is_counted_and_never_guessed(calibrate, answers, judge):
    judge.fault = lambda asked: "rubbish" if "item 3 " in asked.message.get("question", "") else None
    found = faithfulness(calibrate(answers(30, label=odd), "--json"))
    assert (found["labels"], found["failed"], found["agreement"]) == (29, 1, 1)
    assert "The judge failed on 1 labelled row" in calibrate(answers(30, label=odd)).out


def test_with_many_failures_nothing_is_measured_or_stored(calibrate, answers, judge, ragmeter):
    judge.fault = lambda asked: "rubbish" if "item 1" in asked.message.get("question", "") else None
    ran = calibrate(answers(20, label=odd), "--json")
    assert (ran.code, faithfulness(ran)["agreement"], faithfulness(ran)["failed"]) == (4, None, 11)
    assert ragmeter("sql", "SELECT * FROM calibrations", "--json").json["rows"] == []


def test_labels_on_a_metric_that_applies_to_no_row_measure_nothing(calibrate, answers):
    ran = calibrate(answers(3, labels=lambda n: {"answer_correctness": 1}))
    assert ran.code == 4
    assert "no reference" in ran.out


@pytest.mark.parametrize(
    ("labels", "words"),
    [({}, "no labels"), ({"faithfulness": 4}, "Turn ratings into"), ({"kindness": 1}, "`kindness` is not a metric")],
)
def test_unusable_labels_are_refused_before_any_call(calibrate, answers, judge, labels, words):
    ran = calibrate(answers(3, labels=lambda n: labels))
    assert (ran.code, judge.chat_calls) == (2, 0)
    assert words in ran.err


def test_only_labelled_rows_are_paid_for(calibrate, answers, judge):
    calibrate(answers(20, labels=lambda n: {"faithfulness": 1} if n < 3 else {}))
    assert judge.chat_calls == 6


def test_where_lower_is_better_a_low_score_agrees_with_a_good_label(calibrate, answers):
    cases = answers(
        20,
        passes=lambda n: True,
        reference=lambda n: f"Item {n} costs {n if odd(n) else 'more'}.",
        labels=lambda n: {"noise_sensitivity": odd(n)},
    )
    found = calibrate(cases, "--json").json["judges"][0]["metrics"]["noise_sensitivity"]
    assert (found["agreement"], found["auc"]) == (1, 1)


def test_the_tuned_pass_mark_takes_effect_as_a_threshold(calibrate, answers):
    cases = answers(20, label=odd, response=lambda n: f"Item {n} costs {n}." + ("" if odd(n) else " It is blue."))
    before = faithfulness(calibrate(cases, "--json"))
    assert (before["agreement"], before["threshold"]["value"], before["threshold"]["agreement"]) == (0.5, 0.75, 1)
    assert faithfulness(calibrate(cases, "--json", top="thresholds = { faithfulness = 0.75 }"))["agreement"] == 1


def lenient(asked):
    if asked.primitive == "support":
        return {"verdicts": [{"id": 1, "reason": "", "sources": [1], "verdict": "supported"}]}
    return None


def test_two_judges_are_compared_on_the_same_labels(calibrate, answers, tmp_path):
    with JudgeServer(fault=lenient) as other:
        endpoint = f'base_url = "{other.base_url}"\nmodel = "kind"\n'
        (tmp_path / "kind.toml").write_text(f"[judge]\n{endpoint}[embeddings]\n{endpoint}")
        arguments = (answers(20, label=odd), "--profile", tmp_path / "kind.toml")
        ran, said = calibrate(*arguments, "--json"), calibrate(*arguments).out
    assert (faithfulness(ran, 0)["agreement"], faithfulness(ran, 1)["agreement"], ran.code) == (1, 0.5, 1)
    assert ran.json["differences"]["faithfulness"]["difference"] == -0.5
    assert "bot (rules) agrees more" in said


def test_noise_needs_no_labels_and_leaves_the_cache_alone(calibrate, answers, judge, score):
    steady = calibrate(answers(10), "--noise", "--metrics", "faithfulness", "--json")
    assert (steady.code, steady.json["judges"][0]["noise"]["faithfulness"]["flips"], judge.chat_calls) == (0, 0, 40)
    judge.fault = lenient
    noisy = calibrate(answers(10), "--noise", "--json").json["judges"][0]["noise"]["faithfulness"]
    assert (noisy["flips"], noisy["rows"], noisy["mean_change"]) == (5, 10, 0.5)
    assert score(answers(10))["metrics"]["faithfulness"]["mean"] == 0.5


def test_a_run_says_how_far_this_very_judge_was_calibrated(calibrate, answers, score, ragmeter):
    early = score(answers(2))
    assert "never been calibrated" in notes(early)
    calibrate(answers(20, label=odd))
    later = score(answers(2), "faithfulness,answer_relevancy")
    assert "on faithfulness clears 80%" in notes(later)
    assert "unknown on answer_relevancy" in notes(later)
    assert "never been calibrated" in notes(score(answers(2), more="temperature = 0.7"))
    assert "not this run's 0.9" in notes(score(answers(2), top="thresholds = { faithfulness = 0.9 }"))
    shown = ragmeter("show", early["run_id"], "--json").json
    assert shown["calibrations"]["faithfulness"]["labels"] == 20
    assert "never" not in notes(shown)


def test_a_new_version_of_a_metric_is_not_calibrated(calibrate, answers, score):
    kind, other = (f'[custom.kind]\ncriterion = "{words}"' for words in ("It says costs", "It says nothing"))
    calibrate(answers(3, labels=lambda n: {"kind": 1}), more=kind)
    assert "on kind needs more labels" in notes(score(answers(2), "kind", more=kind))
    assert "never been calibrated" in notes(score(answers(2), "kind", more=other))


def test_a_models_labels_are_never_called_agreement_with_people(calibrate, answers, score):
    said = calibrate(answers(20, label=odd), "--by-model").out
    assert "no evidence of agreement with people" in said
    assert "people's" not in said
    assert "agreement with people is unknown on faithfulness" in notes(score(answers(2)))
    calibrate(answers(20, label=lambda n: n < 10))
    calibrate(answers(20, label=odd), "--by-model")
    assert "misses 80%" in notes(score(answers(2)))


def test_scoring_without_saving_opens_no_database_and_makes_no_home(
    answers, write_profile, calibrate, home, monkeypatch
):
    def scored():
        return " ".join(api.score(answers(2), metrics="faithfulness", profile=write_profile(), cache=False).notes)

    assert "never been calibrated" in scored()
    assert not home.exists()
    calibrate(answers(20, label=odd))
    monkeypatch.delattr(Store, "reading")
    assert "clears 80%" in scored()
    next(home.glob("judges/calibration-*")).write_text("{")
    assert "cannot be read" in scored()


def test_a_run_with_no_judge_says_nothing_of_calibration(answers, score):
    cases = answers(2, expected_ids=lambda n: ["a"], retrieved_ids=lambda n: ["a"])
    assert "calibrated" not in notes(score(cases, "mrr"))


@pytest.mark.parametrize(
    ("writer", "warned"), [("rules", True), ("acme/Rules-2024-08-06", True), ("rules-mini", False)]
)
def test_a_judge_that_wrote_the_recorded_answers_is_warned_of(answers, score, writer, warned):
    assert ("wrote these answers" in notes(score(answers(2, model=lambda n: writer)))) == warned


def test_a_judge_that_answers_as_the_systems_model_is_warned_of(write_profile, judge):
    judge.fault = lambda asked: asked.completion(model="bot") if asked.primitive != "embeddings" else None
    with Shop() as shop:
        run = evaluate(write_profile(golden(2), shop))
    assert "The judge, bot, is a model that wrote" in " ".join(run.summary.notes)


def test_a_golden_sets_labels_are_not_about_a_systems_new_answers(write_profile, ragmeter):
    with Shop() as shop:
        evaluate(write_profile([case | {"labels": {"faithfulness": 1}} for case in golden(2)], shop))
    ran = ragmeter("calibrate", "latest")
    assert ran.code == 2
    assert "ragmeter label" in ran.err
