import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragmeter.utils.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["It works.", "Does it?", "Yes!"],
        ["Dr. B.R. Ambedkar wrote it.", "John F. Kennedy did not."],
        ["It costs 3.50 in the U.S. and more elsewhere, e.g. In Norway."],
        ["They moved to the U.S.", "The rest stayed."],
        ['He said "Stop."', "Then he left."],
        ['She asked "Why?" and left.'],
        ["See fig. 3 and No. 5.", "The answer is no.", "Ask again."],
        ["Take pens, ink, etc. and go.", "Heat it to 60°F.", "Select a site."],
        ["It is so.[1]", "It is also true. [2]", "Done."],
        ["Call os.path.join().", "popitem() is different."],
        ["Er wurde am 14. März geboren.", "Das gilt z. B. Heute noch."],
        ["He was born in 1879.", "He died in 1955."],
    ],
)
def test_a_sentence_ends_where_a_reader_would_end_it(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_scripts_without_spaces_are_split():
    assert split_sentences("今日は晴れ。明日は雨？はい") == ["今日は晴れ。", "明日は雨？", "はい"]


def test_headings_and_list_items_are_sentences():
    lines = ["# Setup", "Do this:", "1. Open the lid. ", "2) wait", "- red", "- green"]
    assert split_sentences("\r\n".join(lines)) == [line.strip() for line in lines]


def test_a_wrapped_line_does_not_end_its_sentence():
    wrapped = "The interpreter prints a stack traceback unless the exception is\nSystemExit, and only then\nstops."
    assert split_sentences(f"{wrapped} That is all.") == [wrapped, "That is all."]


@pytest.mark.parametrize("text", ["", " \n\t\n"])
def test_blank_text_has_no_sentences(text):
    assert split_sentences(text) == []


@given(st.text() | st.text(alphabet='aA1 .!?"\n-[]。'))
def test_nothing_but_space_is_lost(text):
    sentences = split_sentences(text)
    assert "".join("".join(sentences).split()) == "".join(text.split())
    assert all(sentence and sentence == sentence.strip() and sentence in text for sentence in sentences)
