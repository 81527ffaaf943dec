import asyncio

import numpy as np
import pytest

from doubles.http import Reply
from doubles.judge import cosine, error
from doubles.judge_client import JudgeHarness, numbered
from ragmeter.errors import CannotMeasure, JudgeFailure
from ragmeter.judge.interface import listening

TEXTS = ["red fish", "red red boat", "green field"]


def row_by_row(texts):
    return lambda client: asyncio.gather(*(client.embedder.embed([text]) for text in texts), return_exceptions=True)


def sizes(server):
    return [len(asked.body["input"]) for asked in server.asked if asked.primitive == "embeddings"]


def changed(change):
    return lambda asked: Reply({"data": change(asked.vectors().body["data"])})


def test_vectors_are_of_unit_length_and_in_the_order_asked(server):
    server.fault = changed(lambda data: data[::-1])
    vectors = JudgeHarness(server).embed(TEXTS)
    assert vectors @ vectors.T == pytest.approx(np.array([[cosine(a, b) for b in TEXTS] for a in TEXTS]))
    assert server.asked[0].body["encoding_format"] == "float"


def test_rows_share_requests_and_each_request_is_reported_once_to_a_row_that_waits(server):
    async def row(client, number):
        calls = []
        with listening(calls.append):
            await client.embedder.embed([f"text {number}", "common text"])
        return len(calls)

    reported = JudgeHarness(server).run(lambda client: asyncio.gather(*(row(client, number) for number in range(200))))
    assert sorted(sizes(server)) == [9, 96, 96]
    assert sum(reported) == 3


def test_texts_wait_for_company_while_the_judge_is_at_work(server):
    server.latency = 0.03

    async def row(client, request):
        await client.embedder.embed((await client.judges[0].ask(request)).claims)

    JudgeHarness(server, concurrency=1).run(
        lambda client: asyncio.gather(*(row(client, each) for each in numbered(12)))
    )
    assert sum(sizes(server)) == 12
    assert len(sizes(server)) <= 3


def test_only_new_texts_are_sent(server, tmp_path):
    first = JudgeHarness(server, tmp_path / "cache").embed(TEXTS[:2])
    assert (JudgeHarness(server, tmp_path / "cache").embed(TEXTS)[:2] == first).all()
    assert server.asked[1].body["input"] == TEXTS[2:]


def test_all_of_a_long_text_counts(server):
    long, start, end = JudgeHarness(server).embed(["apple " * 3000 + " " * 9000 + "berry " * 3000, "apple", "berry"])
    assert min(long @ start, long @ end) > 0.5
    assert all(text.strip() and len(text) <= 3000 for asked in server.asked for text in asked.body["input"])


def test_a_text_too_long_for_the_server_is_halved_without_retries(server):
    too_large = error(500, "input (700 tokens) is too large to process. increase the physical batch size")
    server.fault = lambda asked: too_large if max(map(len, asked.body["input"])) > 1500 else None
    [vector] = JudgeHarness(server).embed(["apple " * 400])
    assert vector.max() == pytest.approx(1)
    assert server.counts["embeddings"] == 2


def test_a_smaller_batch_limit_is_found_and_remembered(server):
    server.fault = lambda asked: error(422, "batch size over 32") if len(asked.body["input"]) > 32 else None
    vectors = JudgeHarness(server, embeddings={"concurrency": 1}).embed([f"text {number}" for number in range(288)])
    assert len(vectors) == 288
    assert sum(size > 32 for size in sizes(server)) == 2


def test_a_refused_text_fails_its_own_row_alone(server):
    server.fault = lambda asked: error(400, code="content_filter") if TEXTS[1] in asked.body["input"] else None
    assert [isinstance(found, JudgeFailure) for found in JudgeHarness(server).run(row_by_row(TEXTS))] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-1],
        lambda data: data + data,
        lambda data: None,
        lambda data: [entry | {"embedding": [0, 0]} for entry in data],
        lambda data: [entry | {"embedding": [float("nan"), 1]} for entry in data],
        lambda data: [entry | {"embedding": [[1], [2]]} for entry in data],
    ],
)
def test_unusable_vectors_fail(server, change):
    server.fault = changed(change)
    with pytest.raises(JudgeFailure, match="usable vector"):
        JudgeHarness(server).embed(TEXTS)


@pytest.mark.parametrize("fault", [error(404), error(400, "Not for embeddings"), Reply({"data": []})])
def test_an_endpoint_that_embeds_nothing_stops_the_run(server, fault):
    server.fault = fault
    with pytest.raises(CannotMeasure, match=r"\[embeddings\]"):
        JudgeHarness(server).embed([f"text {number}" for number in range(90)])
    assert server.counts["embeddings"] < 50


def test_vectors_of_two_models_are_never_compared(server, tmp_path):
    JudgeHarness(server, tmp_path / "cache").embed(TEXTS[:1])
    server.fault = changed(lambda data: [entry | {"embedding": [1, 2]} for entry in data])
    with pytest.raises(CannotMeasure, match="differ in length"):
        JudgeHarness(server, tmp_path / "cache").embed(TEXTS)


@pytest.mark.parametrize(("own", "peak"), [({}, 2), ({"concurrency": 1}, 3), ({"concurrency": 4}, 3)])
def test_one_address_has_one_limit_unless_the_embeddings_set_their_own(server, own, peak):
    server.latency = 0.2

    async def work(client):
        await asyncio.gather(*map(client.judges[0].ask, numbered(14)), client.embedder.embed(TEXTS))

    JudgeHarness(server, concurrency=2, embeddings=own).run(work)
    assert server.peak == peak
