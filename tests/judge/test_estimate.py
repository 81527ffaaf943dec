"""What a row costs, and what a dry run says that it would."""

import asyncio
import json
from collections import Counter

import pytest

from doubles.judge_client import JudgeHarness
from ragmeter.judge.estimate import estimating_client
from ragmeter.judge.evidence import Evidence
from ragmeter.judge.settings import EmbeddedJudgeSettings, EmbeddingsSettings
from ragmeter.models.rows import Answer, Case

PRICES = {"input_price": 1, "output_price": 4, "embeddings": {"input_price": 0.1}}


def prose(name, sentences):
    return " ".join(
        f"The {name} has part {n} beside the long wall that runs down to the old harbour." for n in range(sentences)
    )


def judge_row(answer="answer"):
    """Asks all that the five main metrics need about a row of 5,200 characters."""

    async def work(client):
        case = Case(id="1", user_input="What stands beside the wall?", references=(prose("reference", 3),))
        chunks = tuple(prose(f"chunk {rank}", 12) for rank in range(5))
        row = Evidence(
            case, Answer(response=prose(answer, 4), retrieved_contexts=chunks), client.judges[0], client.embedder, {}
        )
        assert len(row.answer.response + case.references[0] + "".join(chunks)) >= 5_200
        checks = (row.answer_vs_reference, row.reference_vs_chunks, row.reference_vs_answer)
        await asyncio.gather(row.answer_vs_chunks(), row.relevancy(), *(check(0) for check in checks))
        await row.cosines([row.answer.response], case.references)

    return work


def test_a_row_takes_seven_calls_and_under_24000_characters(server):
    JudgeHarness(server).run(judge_row())
    chat = [asked for asked in server.asked if asked.primitive != "embeddings"]
    assert len(chat) == 7
    assert sum(asked.characters + len(json.dumps(asked.body["response_format"])) for asked in chat) < 24_000


def test_a_dry_run_sends_nothing_writes_nothing_and_comes_close(server, tmp_path):
    dry = JudgeHarness(server, tmp_path / "cache", opener=estimating_client, **PRICES)
    dry.run(judge_row())
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])

    real = JudgeHarness(server, tmp_path / "cache", **PRICES)
    real.run(judge_row())
    assert Counter(call.primitive for call in dry.calls) == Counter(call.primitive for call in real.calls)
    assert sum(call.cost for call in dry.calls) == pytest.approx(sum(call.cost for call in real.calls), rel=0.35)
    assert dry.client.identity == real.client.identity


def test_only_what_depends_on_a_changed_answer_is_estimated_and_then_asked(server, tmp_path):
    JudgeHarness(server, tmp_path / "cache").run(judge_row())
    for opener in (estimating_client, None):
        harness = JudgeHarness(server, tmp_path / "cache", opener=opener)
        harness.run(judge_row())
        assert harness.calls == []
        harness.run(judge_row("new answer"))
        counted = Counter(call.primitive for call in harness.calls)
        assert counted == {"claims": 1, "support": 3, "questions": 1, "embeddings": 1}


def test_a_dry_run_loads_no_model(server):
    def local(*_, cache, epoch):
        missing = {"model": "/no/such/folder"}
        return estimating_client(EmbeddedJudgeSettings(**missing), EmbeddingsSettings(**missing), cache=cache)

    dry = JudgeHarness(server, opener=local)
    dry.run(judge_row())
    dry.client.prepare()
    assert [call.cost for call in dry.calls] == [None] * 7
