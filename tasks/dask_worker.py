"""What a Dask worker does: it answers batches of requests, and keeps neither cache nor store."""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any, NamedTuple

import httpx
from anyio.from_thread import start_blocking_portal
from pydantic import JsonValue

from ragmeter.errors import CannotMeasure, InputError, JudgeFailure, RagmeterError
from ragmeter.judge.client import open_judge
from ragmeter.judge.interface import Model, Origin, Request, gathering_origins, listening
from ragmeter.judge.settings import EmbeddingsSettings, JudgeSettings
from ragmeter.models.rows import Call
from ragmeter.tasks.evaluation import stage

# A request for the judge with that number, or a text to embed.
Job = tuple[int, Request[Any]] | str

_SECONDS_TO_KEEP = 3600  # what a flow that was killed left behind
_SECONDS_TO_REACH_PREFECT = 20


class Share(NamedTuple):
    """One of a run's equal shares of its endpoints' limits. It has one batch under way at most."""

    run: str
    number: int
    judge: JudgeSettings
    embeddings: EmbeddingsSettings


class Order:
    """A plain class, as is Served, so that Prefect does not walk through every request."""

    def __init__(self, share: Share, jobs: Sequence[Job], allowance: float) -> None:
        self.share = share
        self.jobs = jobs
        self.allowance = allowance


class Served:
    def __init__(self, jobs: int) -> None:
        self.replies: list[Any] = [None] * jobs  # a reply, a vector or an error; None if the allowance ran out first
        self.calls: list[list[Call]] = [[] for _ in range(jobs)]
        self.origins: list[list[Origin]] = [[] for _ in range(jobs)]
        self.cost = 0.0
        self.facts: dict[str, JsonValue] = {}
        self.notes: list[str] = []


class _Station:
    """Outlives a batch, and with it the connections and what was learnt about the endpoint."""

    def __init__(self, share: Share) -> None:
        self.client = open_judge(share.judge, share.embeddings, cache=None)
        self._open = ExitStack()
        self.loop = self._open.enter_context(start_blocking_portal())
        self._open.callback(self.loop.call, self.client.aclose)
        self.used_at = time.monotonic()

    def close(self) -> None:
        self._open.close()

    async def serve(self, order: Order) -> Served:
        served = Served(len(order.jobs))
        # The allowance is checked when a request's turn comes, not when it joins the queue.
        turns = asyncio.Semaphore(getattr(order.share.judge, "concurrency", len(order.jobs)))

        async def reply_to(job: Job) -> Any:
            if isinstance(job, str):
                return (await self.client.embedder.embed([job]))[0]
            async with turns:
                return await self.client.judges[job[0]].ask(job[1]) if served.cost < order.allowance else None

        async def work(position: int, job: Job) -> None:
            def note(call: Call) -> None:
                served.calls[position].append(call)
                served.cost += call.cost or 0

            with listening(note), gathering_origins() as served.origins[position]:
                try:
                    served.replies[position] = await reply_to(job)
                except RagmeterError as error:
                    served.replies[position] = _portable(error)
            self.used_at = time.monotonic()

        await asyncio.gather(*(work(position, job) for position, job in enumerate(order.jobs)))
        served.facts, served.notes = self.client.facts(), self.client.notes()
        return served


_stations: dict[tuple[str, int], _Station] = {}
_changing = threading.Lock()


def _portable(error: RagmeterError) -> RagmeterError:
    """Subclasses with arguments of their own do not survive pickling."""
    if isinstance(error, JudgeFailure):
        return JudgeFailure(str(error), error.raw_reply)
    return (InputError if isinstance(error, InputError) else CannotMeasure)(str(error))


def serve(order: Order) -> Served:
    key = (order.share.run, order.share.number)
    with _changing:
        station = _stations[key] = _stations.get(key) or _Station(order.share)
    return station.loop.call(station.serve, order)


@stage("judge-on-worker")
def judge_on_worker(order: Order) -> Served:
    # Dask may get this function by value, and with it a copy of the globals that it names.
    return serve(order)


def get_ready(
    share: Share, flow_version: str, prefect_url: str | None, models: frozenset[Model]
) -> RagmeterError | None:
    """Runs on every worker before the run starts. The error, if the worker cannot do its part."""
    if (own := version("ragmeter")) != flow_version:
        return InputError(f"It has ragmeter {own}, and this machine has {flow_version}. Install the same on both.")
    try:
        if prefect_url:
            httpx.get(f"{prefect_url.rstrip('/')}/health", timeout=_SECONDS_TO_REACH_PREFECT)
    except httpx.HTTPError:
        return CannotMeasure(
            f"It cannot reach the Prefect server at {prefect_url}. Set PREFECT_API_URL here to one that it can reach."
        )
    client = open_judge(share.judge, share.embeddings, cache=None)
    try:
        client.prepare(models)
    except RagmeterError as error:
        return _portable(error)
    finally:
        asyncio.run(client.aclose())
    return None


def release(run: str) -> None:
    """Closes a run's connections. Local models stay loaded for the next."""
    now = time.monotonic()
    with _changing:
        done = [key for key, each in _stations.items() if key[0] == run or now - each.used_at > _SECONDS_TO_KEEP]
        stations = [_stations.pop(key) for key in done]
    for station in stations:
        with suppress(RagmeterError):
            station.close()
