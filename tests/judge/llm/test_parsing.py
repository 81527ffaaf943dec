"""Properties of the reply parser."""

import json
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragmeter.errors import JudgeFailure
from ragmeter.judge.interface import AskClaims, AskSupport
from ragmeter.judge.llm.judge import read_reply
from ragmeter.judge.llm.parsing import Unusable, read_completion

TRAPS = st.sampled_from(["</think>", "<think>", "```", '{"verdicts":[]}', "}", "{", '"', "\\", "\n"])
TEXT = st.lists(st.text(max_size=8) | TRAPS, max_size=4).map("".join)
PROSE = st.text("abc .,:\n`[]", max_size=20)
KEYS = st.sampled_from(["verdicts", "id", "verdict", "sources", "claims", "declines", "message", "content", "text"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | TEXT | st.just("supported"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
FINDINGS = st.lists(
    st.just(("absent", []))
    | st.tuples(st.sampled_from(["supported", "contradicted"]), st.sets(st.integers(1, 3), min_size=1).map(sorted)),
    min_size=1,
    max_size=5,
)


@st.composite
def verdicts(draw):
    entries = [
        {"id": number, "reason": draw(TEXT), "sources": sources, "verdict": label}
        for number, (label, sources) in enumerate(draw(FINDINGS), 1)
    ]
    return draw(st.permutations(entries))


def completion(content):
    return {"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}


def parse(content, claims):
    request = AskSupport(question="Q?", claims=tuple(map(str, range(claims))), sources=("a", "b", "c"))
    reply = read_completion(completion(content), ["verdicts"], partial(read_reply, request))
    return [(verdict.verdict, [source + 1 for source in verdict.sources]) for verdict in reply.verdicts]


@given(verdicts(), st.none() | verdicts(), PROSE, PROSE, st.sampled_from([None, 2]))
def test_wrapping_drafts_and_order_never_change_the_verdicts(entries, draft, before, after, indent):
    thought = f"<think>{json.dumps({'verdicts': draft})}</think>" if draft else ""
    content = thought + before + json.dumps({"verdicts": entries}, indent=indent) + after
    expected = [(entry["verdict"], entry["sources"]) for entry in sorted(entries, key=lambda entry: entry["id"])]
    assert parse(content, len(entries)) == expected


@given(verdicts())
def test_no_beginning_of_a_reply_is_ever_accepted(entries):
    content = json.dumps({"verdicts": entries})
    for end in range(len(content)):
        with pytest.raises(Unusable):
            parse(content[:end], len(entries))


@given(verdicts(), st.lists(st.integers(0, 6), max_size=6))
def test_a_reply_is_accepted_only_with_each_id_exactly_once(entries, ids):
    content = json.dumps({"verdicts": [entries[0] | {"id": number} for number in ids]})
    if sorted(ids) == list(range(1, len(entries) + 1)):
        assert len(parse(content, len(entries))) == len(entries)
    else:
        with pytest.raises(Unusable):
            parse(content, len(entries))


@given(JSON, TEXT)
def test_anything_at_all_gives_a_whole_reply_or_a_failure(found, text):
    for content in (found, text, json.dumps(found), json.dumps({"verdicts": [found]})):
        with suppress(JudgeFailure):
            assert len(parse(content, 1)) == 1
    read = partial(read_reply, AskClaims(question="Q?", text="T."))
    for reply in (
        {"choices": found},
        {"choices": [found]},
        completion(json.dumps({"claims": found, "declines": False})),
    ):
        with suppress(JudgeFailure):
            assert all(claim.strip() for claim in read_completion(reply, ["claims"], read).claims)


def test_endless_nesting_is_only_unusable():
    with pytest.raises(Unusable):
        parse('{"verdicts":' * 50_000, 1)


ANSWER = '{"verdicts": [{"id": 1, "reason": "", "sources": [], "verdict": "absent"}]}'


@pytest.mark.parametrize("remark", ["It only shows {timeout: 30}.", "See {'a': 1}.", 'I used {"verdicts": [...]}.'])
def test_braces_in_the_prose_after_the_answer_are_prose(remark):
    assert parse(f"{ANSWER}\n{remark}", 1) == [("absent", [])]


@pytest.mark.parametrize("second", ["{'verdicts': [{'id': 1, 'verdict': 'supported'}]}", '{"verd', '{"a": {"b": 1}'])
def test_a_broken_second_thought_spoils_the_answer(second):
    with pytest.raises(Unusable, match="broken JSON"):
        parse(f"{ANSWER} Or rather: {second}", 1)
