import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragmeter.dataset.cases import load_dataset
from ragmeter.dataset.corpus import Document, read_corpus
from ragmeter.demo.index import CHUNK_CHARACTERS, chunks_of
from ragmeter.demo.python_reference import GOLDEN_SET, documents_of, python_reference
from ragmeter.errors import InputError


def corpus_file(tmp_path, *rows):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_corpus_keeps_ids_as_text_and_needs_no_title(tmp_path):
    path = tmp_path / "corpus.csv"
    path.write_text("ID,Text\n007,Bond.\n")
    assert read_corpus(path, print) == [Document("007", "", "Bond.")]


def test_a_section_that_is_only_a_heading_can_be_found(tmp_path):
    path = corpus_file(tmp_path, {"id": 1, "title": "Cables", "text": ""})
    assert read_corpus(path, print) == [Document("1", "Cables", "Cables")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "a", "body": "x"}], "no `text` column"),
        ([{"id": "a", "text": "x"}, {"text": "y"}], "row 2: no `id`"),
        ([{"id": "a", "text": "x"}, {"id": "b", "text": " "}], "row 2: no `text`"),
        ([{"id": "a", "text": "x"}, {"id": "a", "text": "y"}], "row 2: the id `a` is used twice"),
        ([{"id": "a", "text": ["x"]}], "row 1: `text` holds a list"),
        ([], "corpus.jsonl"),
    ],
)
def test_a_bad_corpus_is_refused_with_the_place(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_corpus(corpus_file(tmp_path, *rows), print)


@given(st.lists(st.sampled_from(["It is short. ", "Is this one " + "rather " * 30 + "long? ", "\n\n"]), max_size=30))
def test_chunks_are_short_and_lose_no_word(pieces):
    chunks = list(chunks_of(Document("d", "Title", "".join(pieces))))
    assert " ".join(chunk.text for chunk in chunks).split() == "".join(pieces).split()
    assert all(chunk.id == "d" and 0 < len(chunk.text) <= CHUNK_CHARACTERS for chunk in chunks)


def test_a_repeated_paragraph_belongs_to_the_narrowest_topic():
    loop = "Loops\n*****\n\nA loop runs its body\nagain and again."
    topics = {"all": f"All\n***\n\nThere are many kinds of statement.\n\n{loop}", "loop": loop, "twin": loop}
    assert documents_of(topics) == [
        Document("loop", "Loops", "A loop runs its body again and again."),
        Document("all", "All", "There are many kinds of statement."),
    ]


def test_a_method_lends_its_name_to_its_paragraphs_and_grammar_is_left_out():
    topic = (
        'Text\n****\n\n   stmt ::= "a" b c d.\n\nstr.pad(n)\n\n   Add *n* spaces at the end.\n\nThat is all for now.'
    )
    assert documents_of({"text": topic})[0].text == "str.pad(): Add n spaces at the end.\n\nThat is all for now."


def stems(text):
    return {word[:5] for word in re.findall(r"\w{3,}", text.lower())}


def test_every_reference_is_found_in_a_paragraph_of_each_expected_topic():
    paragraphs = {document.id: document.text.split("\n\n") for document in python_reference()}
    cases = load_dataset(GOLDEN_SET).cases
    cover = {
        (case.id, topic): max(len(stems(reference) & stems(text)) for text in paragraphs[topic]) / len(stems(reference))
        for case in cases
        for topic in case.expected_ids
        for reference in case.references
    }
    assert {case_id for case_id, _ in cover} == {case.id for case in cases if case.answerable}
    assert {place: share for place, share in cover.items() if share < 0.6} == {}
