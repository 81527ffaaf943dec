"""A row's details in the terminal, and the rows that `show` points to."""

import pytest

from doubles.shop import Shop, evaluate, golden

CASE = {
    "id": "gate",
    "user_input": "What is the gate like? \x1b[31m[bold]",
    "reference": "The gate is open. The gate is blue. The gate is old.",
    "response": "The gate is open. The gate is not old. It sings.",
    "retrieved_contexts": ["The sky is grey.", "The gate is open. The gate is old."],
    "retrieved_ids": ["sky", "gates"],
    "expected_ids": ["gates", "paint"],
    "rephrased_query": "gate looks",
}


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


def test_a_row_gives_each_claim_its_verdict_and_chunk(ragmeter, write_profile):
    evaluate(write_profile([CASE]))
    out = ragmeter("show", "latest", "--row", "gate").out
    for lines in (
        "Searched for\n  gate looks",
        "  The gate is open.\n    supported by the chunks (2). It is supported.\n    supported by the reference.",
        "  The gate is not old.\n    contradicted by the chunks (2).",
        "  It sings.\n    absent from the chunks.",
        "missed\n  The gate is blue.\n    absent from the answer. It is absent.\n    absent from the chunks.",
        "  The gate is old.\n    contradicted by the answer. It is contradicted.\n    supported by the chunks (2).",
        "  1. sky\n     The sky is grey.\n  2. gates (expected, supports the reference, supports the answer)",
        "Expected, but not retrieved: paint.",
        "The chunks support 1 of 3 claims of the answer.",
        "\\x1b[31m[bold]",
    ):
        assert lines in out


def test_a_wrong_answer_that_reaches_the_pass_mark_is_not_called_passed(ragmeter, write_profile):
    case = CASE | {"reference": "The gate is old.", "response": "The gate is open.", "user_input": "Is the gate open?"}
    evaluate(write_profile([case]))
    assert ragmeter("show", "latest", "--row", "gate").out.startswith("Row gate: flawed\nweak_generation")


def test_a_refusal_misses_every_claim_of_the_reference(ragmeter, write_profile, shop):
    shop.declines = [0]
    evaluate(write_profile(golden(1), shop))
    out = ragmeter("show", "latest", "--row", "q0").out
    assert "absent from the answer. The system declined.\n    supported by the chunks (1)." in out


def test_every_repeat_is_shown_beside_the_baseline(ragmeter, write_profile, shop):
    profile = write_profile(golden(2), shop, top="repeats = 2")
    base = evaluate(profile)
    shop.misses = [1]
    ragmeter("compare", base.run_id, evaluate(profile).run_id)
    out = ragmeter("show", "latest", "--row", "q1").out
    assert "Row q1, repeat 1, tools: failed" in out
    assert out.count("The baseline's answer (healthy)\n  The price of item 1 is 101 euros.") == 2
    assert "Against the baseline: inconclusive." in ragmeter("show", "latest").out
    assert ragmeter("show", "latest", "--json").json["comparison"]["base"]["run_id"] == base.run_id
    rows = ragmeter("show", "latest", "--row", "q1", "--json").json["rows"]
    assert [(row["id"], row["repeat"]) for row in rows] == [("q1", 0), ("q1", 1)]

    ran = ragmeter("show", "latest", "--row", "q1' OR 1=1")
    assert (ran.code, "has no row with the id" in ran.err) == (2, True)


def worst(ragmeter):
    listed = ragmeter("show", "latest").out.partition("Worst rows")[2].splitlines()
    return [line.split()[0] for line in listed if line.startswith("q")]


def test_show_lists_each_of_the_worst_questions_once(ragmeter, write_profile, shop):
    profile = write_profile(golden(4), shop, top="repeats = 2")
    evaluate(profile)
    assert worst(ragmeter) == []
    shop.misses, shop.declines = [2], [1]
    evaluate(profile)
    assert worst(ragmeter) == ["q2", "q1"]
    shop.errors = [3]
    evaluate(profile)
    assert worst(ragmeter) == ["q3", "q2", "q1"]
