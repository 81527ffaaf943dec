"""Ragas's side of peers.py: its five matching metrics on rows.jsonl. It runs in an environment of its own."""

import asyncio
import json
import math
import sys
from pathlib import Path

from openai import AsyncOpenAI
from ragas.embeddings import OpenAIEmbeddings
from ragas.llms import llm_factory
from ragas.metrics.collections import AnswerCorrectness, AnswerRelevancy, ContextPrecision, ContextRecall, Faithfulness


async def main(url, concurrency):
    client = AsyncOpenAI(base_url=url, api_key="none")
    llm, embeddings = llm_factory("loopback", client=client), OpenAIEmbeddings(client=client, model="loopback")
    metrics = [
        (AnswerCorrectness(llm=llm, embeddings=embeddings), ("response", "reference")),
        (ContextRecall(llm=llm), ("retrieved_contexts", "reference")),
        (ContextPrecision(llm=llm), ("retrieved_contexts", "reference")),
        (AnswerRelevancy(llm=llm, embeddings=embeddings), ("response",)),
        (Faithfulness(llm=llm), ("response", "retrieved_contexts")),
    ]
    # More than the judge serves at once, so that ragas's own work never leaves the judge idle.
    slots = asyncio.Semaphore(2 * concurrency)

    async def score(row, metric, fields):
        async with slots:
            return (await metric.ascore(user_input=row["user_input"], **{name: row[name] for name in fields})).value

    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    values = await asyncio.gather(*(score(row, *metric) for row in rows for metric in metrics))
    if any(map(math.isnan, values)):
        sys.exit("ragas left scores out")


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
