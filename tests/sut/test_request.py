import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragmeter.errors import InputError
from ragmeter.models.rows import Case, Turn
from ragmeter.sut.client import Sut
from ragmeter.sut.settings import SutSettings
from ragmeter.sut.template import fill

TURNS = [{"role": "user", "content": "Is there a proxy?"}, {"role": "assistant", "content": "Yes."}]
FOLLOW_UP = Case(id="1", user_input="Which port?", history=[Turn(**turn) for turn in TURNS])
URL = "http://127.0.0.1:1/v1"  # never asked


def test_the_usual_request_is_a_chat_with_the_history(sent, monkeypatch):
    monkeypatch.setenv("KEY", "sk-1")
    monkeypatch.setenv("TENANT", "{not_a_placeholder}")
    request = sent(
        FOLLOW_UP,
        model="bot",
        api_key_env="KEY",
        headers={"X-Team": "docs"},
        headers_env={"X-Tenant": "TENANT"},
        body={"temperature": 0},
        options={"traceparent": "00-ab-cd-01"},
    )
    assert request.path == "/v1/chat/completions"
    messages = [*TURNS, {"role": "user", "content": "Which port?"}]
    assert request.json == {"model": "bot", "messages": messages, "stream": False, "temperature": 0}
    expected = {"authorization": "Bearer sk-1", "x-team": "docs", "x-tenant": "{not_a_placeholder}"}
    assert request.headers.items() >= (expected | {"traceparent": "00-ab-cd-01"}).items()


@pytest.mark.parametrize(
    ("path", "settings", "asked"),
    [
        ("/v1/", {}, "/v1/chat/completions"),
        ("/v1/chat/completions", {}, "/v1/chat/completions"),
        ("/deployments/d?api-version=1", {}, "/deployments/d/chat/completions?api-version=1"),
        ("/ask/", {"request": {"q": "{question}"}}, "/ask/"),
        ("/api", {"route": "/ask"}, "/api/ask"),
    ],
)
def test_the_route_follows_the_base_url_once(sent, path, settings, asked):
    assert sent(path=path, **settings).path == asked


def test_a_template_replaces_the_chat_and_keeps_the_types_of_its_values(sent):
    template = {"input": {"text": "Q: {question}", "turns": "{history}"}, "prompt": "Use {{context}}, {{ this }}"}
    request = sent(FOLLOW_UP, request=template, body={"input": {"top": "{k}"}}, facts={"k": 5})
    assert request.json == {
        "input": {"text": "Q: Which port?", "turns": TURNS, "top": 5},
        "prompt": "Use {context}, {{ this }}",
    }


def test_a_history_that_would_be_left_out_fails_the_row(ask):
    assert "Put {history} or {messages}" in ask(FOLLOW_UP, base_url=URL, request={"q": "{question}"}).error


def test_facts_fill_the_url_model_headers_and_body_but_not_the_question(sent):
    request = sent(
        "What is {index_version}?",
        facts={"index_version": "a/b?{model}", "question": "not this"},
        path="/{index_version}",
        model="bot-{index_version}",
        headers={"X-Index": "{index_version}"},
        body={"index": "{index_version}"},
    )
    assert request.path == "/a%2Fb%3F%7Bmodel%7D/chat/completions"
    assert request.headers["x-index"] == request.json["index"] == "a/b?{model}"
    assert request.json["model"] == "bot-a/b?{model}"
    assert request.json["messages"][0]["content"] == "What is {index_version}?"


@given(st.lists(st.sampled_from(["{", "}", "question", "model", "\\1", '"', " "])).map("".join))
def test_what_is_filled_in_is_never_expanded(question):
    values = {"question": question, "model": "bot"}
    assert fill(["{question}", "<{question}>{model}"], values, "here") == [question, f"<{question}>bot"]


@pytest.mark.parametrize(
    ("settings", "facts", "message"),
    [
        ({"api_key_env": "NO_SUCH_KEY"}, {}, "NO_SUCH_KEY is not set"),
        ({"model": "bot-{index_version}"}, {}, "sut.model has the placeholder {index_version}"),
        ({"request": {"q": "{questoin}"}}, {}, "Did you mean `question`"),
        ({"request": {"q": "question"}}, {}, "would not send the question"),
        ({"preset": "openai-responses"}, {}, "Set sut.model"),
        ({"without_rephrase": {"body": {"a": "{b}"}}}, {}, "placeholder {b}"),
        ({"headers": {"X-Index": "{v}"}}, {"v": "1\r\nX-Admin: yes"}, "character that HTTP forbids"),
        ({"route": "{v}/ask"}, {"v": ".."}, "cannot fill a placeholder"),
        ({"base_url": "http://127.0.0.1:{v}"}, {"v": "new"}, "not a URL"),
    ],
)
def test_a_request_that_cannot_be_made_is_refused_before_any_question(settings, facts, message):
    with pytest.raises(InputError, match=message):
        Sut(SutSettings(**{"base_url": URL} | settings), facts)


def test_the_override_applies_only_to_the_probe(sent):
    override = {"body": {"search": {"rewrite": False}}, "headers": {"X-Raw": "1"}, "model": "raw", "route": "raw"}
    settings = {"model": "bot", "body": {"search": {"rewrite": True, "k": 3}}, "without_rephrase": override}
    usual, probe = sent(**settings), sent(**settings, options={"without_rephrase": True})
    assert (usual.json["search"]["rewrite"], usual.json["model"], "x-raw" in usual.headers) == (True, "bot", False)
    assert probe.json["search"] == {"rewrite": False, "k": 3}
    assert (probe.path, probe.json["model"], probe.headers["x-raw"]) == ("/v1/raw", "raw", "1")


def test_the_probe_needs_an_override(ask):
    with pytest.raises(InputError, match=r"\[sut.without_rephrase\]"):
        ask(base_url=URL, options={"without_rephrase": True})
