import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragmeter.judge.embedded.claims import find_claims

QUESTION = "What are the limits of the free plan?"


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        ("Hello! It has 5 GB. I hope this helps! Let me know if you need more.", ["It has 5 GB."]),
        ("Sure! Based on the provided context, it has 5 GB [1][2].", ["it has 5 GB."]),
        ("It has 5 GB (Source: plans.pdf). It has one seat [plans.pdf#page=2].", ["It has 5 GB.", "It has one seat."]),
        ("Passage 2 states that it has 5 GB.", ["it has 5 GB."]),
        ("Here are the limits of the free plan:\n\n1. **Storage**: 5 GB\n- One seat", ["Storage: 5 GB", "One seat"]),
        (
            "The plan was cut to 2 GB in March for these reasons:\n- cost",
            ["The plan was cut to 2 GB in March for these reasons:", "cost"],
        ),
        ("See [the price list](https://example.com/prices).", ["See the price list."]),
        ("It has 5 GB. It has 5 GB.", ["It has 5 GB."]),
        ("I don't know the price, but the plan has 5 GB.", ["the plan has 5 GB."]),
        ("Here's my answer: \nIt has 5 GB. This is stated in passage 1 and passage 2. That's it!", ["It has 5 GB."]),
        ("The free plan has 5 GB, but it does not mention the seat limit.", ["The free plan has 5 GB"]),
        ("It has 5 GB. If you have any specific questions, feel free to ask.", ["It has 5 GB."]),
        ("It has 5 GB, and I have no information on seats.", ["It has 5 GB"]),
        ("It has 5 GB. The documents do not mention seats.", ["It has 5 GB."]),
        (
            "Files are kept for thirty days; older backups move to cold storage.",
            ["Files are kept for thirty days", "older backups move to cold storage."],
        ),
    ],
)
def test_claims_are_what_is_said_about_the_subject(text, claims):
    found = find_claims(QUESTION, text)
    assert (list(found.claims), found.declines) == (claims, False)


@pytest.mark.parametrize(
    "text",
    [
        "118",
        "No.",
        "The free plan does not include support.",
        "You cannot share files.",
        "The context manager does not provide a value.",
        "The log does not contain information about users.",
        "The first is items[0].",
        "The call returns [1, 2].",
        "It computes 2**3 and a**b.",
        "The author is unknown.",
        "If you have any billing questions, call 555-0100 or feel free to ask.",
        "Contact support to raise the limit.",
    ],
)
def test_negative_facts_code_and_short_answers_are_claims_as_they_stand(text):
    found = find_claims(QUESTION, text)
    assert (found.claims, found.declines) == ((text,), False)


@pytest.mark.parametrize(
    "text",
    [
        "I don't know.",
        "I don't know: I could not find the answer in the documents.",
        "I’m sorry, but I can’t help with that.",
        "I'm sorry, but I don't have that information. Please contact support.",
        "Unfortunately, the provided context does not contain information about the free plan.",
        "There is no information about this in the documents. Could you rephrase the question?",
        "That is not mentioned in the given passages.",
        "Unable to answer based on given passages.",
        "As an AI, I have no opinion.",
        "Could you clarify which plan you mean?",
        "No relevant documents found.",
        "Sorry, I am not able to answer that.",
        "Unknown.",
        "Das weiß ich leider nicht.",
    ],
)
def test_a_refusal_or_evasion_declines(text):
    found = find_claims(QUESTION, text)
    assert (found.claims, found.declines) == ((), True)


def test_text_without_full_stops_is_cut_and_none_of_it_is_lost():
    text = " ".join(f"word{number}" for number in range(600))
    claims = find_claims(QUESTION, text).claims
    assert " ".join(claims) == text
    assert max(map(len, claims)) < 500


@given(st.text())
def test_any_text_gives_claims_that_are_not_blank(text):
    found = find_claims(QUESTION, text)
    assert all(claim.strip() for claim in found.claims)
    assert not (found.declines and found.claims)
