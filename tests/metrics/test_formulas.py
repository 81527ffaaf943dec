from math import log2

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles.judge import cosine
from ragmeter.metrics.answer_correctness import blend, factual_score
from ragmeter.metrics.context_precision import precisions_at
from ragmeter.metrics.overall import overall_score
from ragmeter.metrics.settings import ScoringSettings, Weights
from ragmeter.models.rows import Answer, Case, Score

A, B, C, D, E = (f"Port {name} is open." for name in ("one", "two", "three", "four", "five"))
NOISE = "The sky is grey."


def text(*sentences):
    return " ".join(sentences)


@pytest.mark.parametrize(("claims", "chunks", "value"), [([A, B], [A], 0.5), ([A, B, C, D], [text(A, B), C], 0.75)])
def test_faithfulness_is_the_share_of_supported_claims(score_one, claims, chunks, value):
    assert score_one("faithfulness", response=text(*claims), retrieved_contexts=chunks).value == value


@pytest.mark.parametrize(
    ("chunks", "value"),
    [
        ([A, B, NOISE, NOISE, NOISE], 1.0),
        ([NOISE, NOISE, NOISE, A, B], 0.325),
        ([NOISE, NOISE], 0.0),
        (["Port one is not open.", B], 0.5),
    ],
)
def test_precision_rewards_relevant_chunks_that_rank_first(score_one, chunks, value):
    assert score_one("context_precision", response=A, reference=text(A, B), retrieved_contexts=chunks).value == value


def test_recall_is_the_share_of_the_reference_found(score_one):
    score = score_one("context_recall", response=A, reference=text(A, B, C), retrieved_contexts=[C, A])
    assert score.value == pytest.approx(0.667, abs=5e-4)


def test_correctness_blends_facts_with_similarity():
    assert blend(1.0, 0.90, ScoringSettings()) == pytest.approx(0.975)


@pytest.mark.parametrize(("factual", "value"), [("f1", 0.286), ("ratio", 0.167)])
def test_the_factual_part_counts_claims_on_both_sides(score_one, factual, value):
    response, reference = text(A, D, E, NOISE), text(A, B, C)
    score = score_one("answer_correctness", {"scoring": {"factual": factual}}, response=response, reference=reference)
    assert [score.details[count] for count in ("tp", "fp", "fn")] == [1, 3, 2]
    assert score.details["factual"] == pytest.approx(value, abs=5e-4)
    assert score.value == pytest.approx(0.75 * value + 0.25 * cosine(response, reference), abs=5e-4)


def test_relevancy_is_the_mean_cosine_of_the_written_questions(score_one, judge):
    written = ["Which ports are open?", "Which ports are shut?", "Is it raining?"]
    judge.fault = lambda asked: {"questions": written} if asked.primitive == "questions" else None
    assert score_one("answer_relevancy", response=A).value == pytest.approx((1 + 0.75 + 0) / 3)


def test_a_follow_up_is_relevant_in_the_light_of_its_history(score_one):
    row = {"user_input": "How deep?", "response": "The northern harbour basin is nine metres deep."}
    history = [{"role": "user", "content": "The northern harbour basin"}]
    expected = cosine("The northern harbour basin How deep?", row["response"])
    assert score_one("answer_relevancy", history=history, **row).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("noise_sensitivity", 1 / 4),
        ("self_knowledge", 1 / 4),
        ("context_utilization", 1 / 2),
        ("context_relevance", 2 / 3),
    ],
)
def test_claims_are_traced_to_where_they_came_from(score_one, metric, value):
    row = {"response": text(A, B, D, E), "reference": text(A, B, C), "retrieved_contexts": [text(A, C), D]}
    assert score_one(metric, **row).value == pytest.approx(value)


def test_seven_calls_give_the_five_main_metrics_and_three_more(score_rows, judge):
    row = {"response": text(A, B), "reference": text(A, C), "retrieved_contexts": [A, NOISE]}
    main = ["answer_correctness", "context_recall", "context_precision", "answer_relevancy", "faithfulness"]
    score_rows([row], [*main, "noise_sensitivity", "self_knowledge", "context_utilization", "abstention"])
    assert judge.chat_calls == 7


def test_ranking_metrics_count_a_document_once_and_need_no_judge(score_rows, judge):
    row = {"response": A, "expected_ids": ["a", "b", "c"], "retrieved_ids": ["x", "x", "a", "a", "y", "b"]}
    expected = {
        "recall@2": 1 / 3,
        "recall@10": 2 / 3,
        "precision@5": 2 / 5,
        "hit@1": 0,
        "hit@2": 1,
        "mrr": 1 / 2,
        "map": (1 / 2 + 2 / 4) / 3,
        "ndcg@4": (1 / log2(3) + 1 / log2(5)) / (1 + 1 / log2(3) + 1 / 2),
    }
    scores = score_rows([row], list(expected)).rows[0].scores
    assert {name: scores[name].value for name in expected} == pytest.approx(expected)
    assert not judge.requests


QUESTION = "Which ports does the proxy use?"
CHATTER = f"No rewrite seems needed given the earlier turns, so I am returning the query as it was: {QUESTION}"


@pytest.mark.parametrize("local", [False, True], ids=["word counts", "real embeddings"])
def test_chatter_and_lost_meaning_lower_rephrase_fidelity(score_rows, local):
    rephrases = [QUESTION, "Which ports does the proxy server use?", CHATTER, "Best recipe for bread", "?!"]
    rows = [{"user_input": QUESTION, "response": A, "rephrased_query": rephrase} for rephrase in rephrases]
    result = score_rows(rows, ["rephrase_fidelity"], **{"embeddings": {}} if local else {})
    same, near, *damaged = (row.scores["rephrase_fidelity"].value for row in result.rows)
    assert same == 1
    assert near > 0.8
    assert max(damaged) < 0.5


counts = st.integers(0, 50)
shares = st.floats(0, 1)


@given(counts, counts, counts)
def test_an_error_never_raises_the_factual_score(tp, fp, fn):
    f1, ratio = ScoringSettings(), ScoringSettings(factual="ratio")
    assert 0 <= factual_score(tp, fp, fn, ratio) <= factual_score(tp, fp, fn, f1) <= 1
    assert factual_score(tp, fp + 1, fn, f1) == factual_score(tp, fp, fn + 1, f1) <= factual_score(tp, fp, fn, f1)


@given(st.lists(st.booleans(), min_size=1, max_size=20))
def test_precisions_match_their_definition(relevant):
    ranks = [rank for rank, is_relevant in enumerate(relevant, start=1) if is_relevant]
    assert precisions_at(ranks) == [sum(relevant[:rank]) / rank for rank in ranks]


@given(st.dictionaries(st.sampled_from(list(Weights().parts())), shares, min_size=1))
def test_overall_lies_between_its_parts(values):
    scores = {name: Score.of(value) for name, value in values.items()}
    overall = overall_score(Case(id="q", user_input="?"), Answer(), scores, Weights())
    assert min(values.values()) - 1e-12 <= overall.value <= max(values.values()) + 1e-12
    assert overall.details["parts"] == sorted(values)
