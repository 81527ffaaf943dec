import pytest

from ragmeter.dataset.review import read_document_ids, review_dataset
from ragmeter.errors import InputError

LONG = "How do I move saved photos from an old phone to a new tablet"


def kinds(*rows, **options):
    rows = [{"question": row} if isinstance(row, str) else row for row in rows]
    return [(problem.row, problem.kind) for problem in review_dataset(rows, **options).problems]


def test_every_problem_is_listed():
    assert kinds(
        {"id": "a", "question": "How long is delivery?", "reference": "A day", "expected_ids": ["d1", "gone"]},
        {"id": "a", "question": "Who pays?", "reference": "You"},
        {"id": "c", "question": "how long is delivery", "reference": "A day"},
        {"id": "d", "question": "", "reference": "Orphan"},
        {"id": "e", "question": "Where is the shop?", "reference": " "},
        {"id": "f", "question": "Who wins in 2050?", "answerable": "no"},
        {"id": "g", "question": "Is it free?", "reference": "No", "answerable": "perhaps"},
        look_up=lambda expected: expected & {"d1"},
    ) == [
        (1, "missing_document"),
        (2, "duplicate_id"),
        (3, "duplicate_question"),
        (4, "missing_question"),
        (5, "empty_reference"),
        (7, "unreadable_cell"),
    ]


@pytest.mark.parametrize(
    "pair",
    [
        ("How do I reset my password?", "How can I reset the password, please?"),
        ("How do I reset my password?", "How to reset my pasword"),
        ("What is the refund policy?", "What’s your refund polciy?"),
        ("Which formats are supported?", "What format is supported?"),
        (f"{LONG}?", f"{LONG} quickly?"),
        (f"{LONG} quickly?", f"{LONG}?"),
    ],
)
def test_a_rewording_is_a_near_duplicate(pair):
    assert kinds(*pair) == [(2, "near_duplicate_question")]


@pytest.mark.parametrize(
    "pair",
    [
        ("What was the revenue in 2023?", "What was the revenue in 2024?"),
        ("What is new in version 1.10?", "What is new in version 1,10?"),
        ("what is the capital of gambia", "what is the capital of zambia"),
        ("Where does Mathias work?", "Where does Matthias work?"),
        ("What does plan A cover?", "What does plan I cover?"),
        ("Trains from Rome to Milan?", "Trains from Milan to Rome?"),
        ("How do I install C++?", "How do I install C#?"),
        ("What is 5 + 7?", "What is 5 - 7?"),
        ("What is 5-7?", "What is 5 7?"),
        ("What does `a != b` give?", "What does `a = b` give?"),
        ("What does `()` make?", "What does `[]` make?"),
        ("How do I enable sound?", "How do I disable sound?"),
        (f"{LONG}?", f"{LONG} 2?"),
        (f"{LONG}?", f"{LONG} Pro?"),
        (f"{LONG}?", LONG.replace("I move", "I not move")),
        ("कल क्या है?", "काल क्या है?"),
    ],
)
def test_questions_that_differ_in_a_number_a_name_or_a_sign_are_distinct(pair):
    assert kinds(*pair) == []


def test_the_same_words_after_another_history_are_another_question():
    assert kinds(*({"question": "And why?", "history": [[topic, "Yes"]]} for topic in ("Tea?", "Milk?"))) == []


def test_a_copied_row_is_a_problem_but_another_answer_is_not():
    row = {"id": "a", "question": "Why?", "response": "So"}
    assert kinds(row, row) == [(2, "duplicate_id"), (2, "duplicate_question")]
    review = review_dataset([row, row | {"response": "Thus"}])
    assert (review.problems, review.precision.questions) == ((), 1)


def test_what_is_merely_worth_knowing_is_a_note():
    review = review_dataset([{"question": "A?", "category": "Billing"}, {"question": "B?", "category": "billing"}])
    assert review.problems == ()
    assert [note[:24] for note in review.dataset.notes] == ["No column holds referenc", "The categories `Billing`"]


def test_precision_follows_the_size():
    review = review_dataset([{"question": f"What does error {number} mean?"} for number in range(100)])
    assert review.problems == ()
    assert review.precision.interval_width == pytest.approx(0.8666 - 0.7112, abs=1e-3)  # Wilson's, for 80 of 100
    assert 0.08 < review.precision.detectable_gain < 0.11


def test_document_ids_are_text():
    assert read_document_ids([{"Doc ID": 7, "text": "a"}, {"Doc ID": "007"}]) == {"7", "007"}
    with pytest.raises(InputError, match="no column of ids"):
        read_document_ids([{"text": "a"}])
