"""Judges on a Dask cluster, behind the flow's own cache."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from prefect.settings import PREFECT_API_URL
from prefect_dask.client import PrefectDaskClient
from pydantic import JsonValue

from ragmeter.errors import CannotMeasure, RagmeterError
from ragmeter.evaluation.plan import RunConfig
from ragmeter.judge.budget import Budget
from ragmeter.judge.cache import Cache
from ragmeter.judge.client import JudgeClient, bare_embedder, bare_judges, share_limits, updated_facts
from ragmeter.judge.interface import (
    EmbedderBackend,
    JudgeBackend,
    Model,
    Reply,
    ReplyMetadata,
    Request,
    report_call,
    report_metadata,
)
from ragmeter.judge.settings import EmbeddingsSettings, JudgeSettings, LlmJudgeSettings
from ragmeter.models.rows import Call
from ragmeter.tasks.dask_worker import BatchResult, Job, JobBatch, LimitShare, get_ready, judge_on_worker, release
from ragmeter.utils.concurrency import Batcher, in_thread, together
from ragmeter.utils.settings import Endpoint
from ragmeter.utils.text import shorten

_SECONDS_TO_CONNECT = 15
_SECONDS_FOR_A_WORKER = 60.0
_SECONDS_BETWEEN_POLLS = 2.0


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        # Batches belong to the flow run, which opens this, and not to whichever task happened to ask first.
        self._context = copy_context()
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks would bury our one message
        connect: Any = PrefectDaskClient  # Dask's client has no types
        try:
            self._client = connect(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except Exception as error:  # which kind depends on the transport, and on what listens there
            raise CannotMeasure(
                f"Cannot use the Dask scheduler at {address} ({shorten(str(error))}). Start it, or fix `scheduler`."
            ) from None
        try:
            self.workers = self._wait_for_workers()
        except BaseException:
            self._client.close()
            raise

    def get_ready(self, share: LimitShare, models: frozenset[Model]) -> None:
        """Has every worker check its secrets and load its models, all at once."""
        arguments = (share, version("ragmeter"), PREFECT_API_URL.value(), models)
        checks = {
            worker: self._client.submit(get_ready, *arguments, workers=[worker], allow_other_workers=True, pure=False)
            for worker in self.workers
        }
        for worker, check in checks.items():
            if problem := self._result(check):
                raise type(problem)(f"The Dask worker at {worker} cannot judge. {problem}")

    def serve(self, batch: JobBatch) -> BatchResult:
        preferred = {"workers": [self.workers[batch.share.number]], "allow_other_workers": True}
        try:
            future = self._context.copy().run(self._client.submit, judge_on_worker, batch, pure=False, **preferred)
        except Exception as error:
            raise self._failure(error) from None
        result: BatchResult = self._result(future)
        return result

    def close(self, run: str) -> None:
        with suppress(Exception):  # the cluster may be gone, and workers forget an idle run by themselves
            self._client.run(release, run, wait=True, callback_timeout=_SECONDS_TO_CONNECT)
        self._client.close()

    def _result(self, future: Any) -> Any:
        """Dask gives a lost worker's task to another, and waits for ever if there is none."""
        try:
            while not future.done():
                try:
                    return future.result(_SECONDS_BETWEEN_POLLS)
                except TimeoutError:
                    self._wait_for_workers()
            return future.result()
        except RagmeterError:
            raise
        except Exception as error:  # a worker raises whatever it likes
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> CannotMeasure:
        return CannotMeasure(
            f"The Dask cluster at {self._address} failed ({type(error).__name__}: {shorten(str(error))}). "
            "Check its logs, and that each worker has this version of ragmeter with the `dask` extra."
        )

    def _wait_for_workers(self) -> list[str]:
        deadline = time.monotonic() + _SECONDS_FOR_A_WORKER
        while not (workers := sorted(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise CannotMeasure(
                    f"The Dask scheduler at {self._address} has no workers. Start some: dask worker {self._address}"
                )
            time.sleep(0.2)
        return workers


Limited = TypeVar("Limited", bound=Endpoint)
_Returned = tuple[Any, list[Call], list[ReplyMetadata]]

# A task costs about 0.3 s of CPU, so batches grow with the run. A batch is also what a crash can lose.
_TASKS = 100
_JOBS_PER_ROW = 10
_SMALLEST_BATCH, _LARGEST_BATCH = 32, 1000
_LINGER = 0.25  # seconds


class DaskJudgeClient(JudgeClient):
    """Its identity is that of a local client, so the two share a cache, and their runs compare."""

    def __init__(self, config: RunConfig, cache: Cache, spent: float) -> None:
        judge, embeddings = config.profile.judge, config.profile.embeddings
        assert config.profile.scheduler is not None  # the profile has checked
        self._cluster = Cluster(config.profile.scheduler)
        self._run = uuid4().hex
        shares = _shares(self._run, judge, embeddings, len(self._cluster.workers))
        try:
            self._cluster.get_ready(shares[0], config.models)
        except BaseException:
            self._cluster.close(self._run)
            raise
        size = min(_LARGEST_BATCH, max(_SMALLEST_BATCH, config.row_count * _JOBS_PER_ROW // _TASKS))
        self._workers = _Workers(self._cluster, shares, size, getattr(judge, "max_cost", None), spent)
        judges = [_Judge(self._workers, number, local) for number, local in enumerate(bare_judges(judge))]
        embedder = _Embedder(self._workers, bare_embedder(embeddings).identity)
        super().__init__(judge, embeddings, cache, epoch=config.epoch, judges=judges, embedder=embedder)
        self.rows_at_once = size * len(shares)

    async def aclose(self) -> None:
        await super().aclose()
        await in_thread(partial(self._cluster.close, self._run))


def _shares(run: str, judge: JudgeSettings, embeddings: EmbeddingsSettings, workers: int) -> list[LimitShare]:
    """No more shares than an endpoint takes requests at once. The spending cap stays with the flow."""
    remote = judge if isinstance(judge, LlmJudgeSettings) else None
    own_limits = bool(embeddings.base_url) and not (remote and share_limits(remote, embeddings))
    ways = min(workers, remote.concurrency if remote else workers, embeddings.concurrency if own_limits else workers)
    return [
        LimitShare(
            run,
            number,
            _divided(remote, number, ways).model_copy(update={"max_cost": None}) if remote else judge,
            _divided(embeddings, number, ways) if own_limits else embeddings,
        )
        for number in range(ways)
    ]


def _divided(endpoint: Limited, number: int, ways: int) -> Limited:
    rates = {name: getattr(endpoint, name) for name in ("requests_per_minute", "tokens_per_minute")}
    slots = len(range(number, endpoint.concurrency, ways))
    return endpoint.model_copy(
        update={name: rate and rate / ways for name, rate in rates.items()} | {"concurrency": slots}
    )


class _Workers:
    """Gathers jobs into batches. The limits go with the batch, so they hold whichever worker Dask gives it to."""

    def __init__(self, cluster: Cluster, shares: list[LimitShare], size: int, cap: float | None, spent: float) -> None:
        self._cluster = cluster
        self._idle = list(shares)
        self._batcher: Batcher[Job, _Returned] = Batcher(self._serve, size=size, linger=_LINGER, at_once=len(shares))
        self._cap = cap
        self._budget = Budget(cap, spent)
        self._allowances: dict[int, float] = {}  # of the batches under way
        self.facts: dict[str, JsonValue] = {}
        self.notes: dict[int, list[str]] = {}

    async def do(self, job: Job) -> Any:
        reply = None
        while reply is None:
            reply, calls, metadata = await self._batcher.submit(job)
            for each in metadata:
                report_metadata(each)
            for call in calls:
                report_call(call)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _serve(self, jobs: list[Job]) -> list[_Returned]:
        allowance = await self._allowance()
        share = self._idle.pop(0)
        self._allowances[share.number] = allowance
        try:
            result = await in_thread(partial(self._cluster.serve, JobBatch(share, jobs, allowance)))
        except CannotMeasure as error:
            raise self._budget.stop(str(error)) from None
        finally:
            self._idle.append(share)
            del self._allowances[share.number]
        self._budget.spent += result.cost
        for reply in result.replies:
            if isinstance(reply, CannotMeasure):
                self._budget.stop(str(reply))
        self.notes[share.number] = result.notes
        self.facts = updated_facts(self.facts, result.facts)
        return list(zip(result.replies, result.calls, result.metadata, strict=True))

    async def _allowance(self) -> float:
        """A part of what is neither spent nor promised to another batch."""
        while self._allowances and self._left() <= 0:
            await asyncio.sleep(_LINGER)
        self._budget.check()
        return self._left() / len(self._idle)

    def _left(self) -> float:
        return math.inf if self._cap is None else self._cap - self._budget.spent - sum(self._allowances.values())


class _Judge(JudgeBackend):
    """`local` is never asked. It gives the identity, and what the replies' metadata tell."""

    def __init__(self, workers: _Workers, number: int, local: JudgeBackend) -> None:
        self._workers = workers
        self._number = number
        self._local = local
        self.identity = local.identity

    async def ask(self, request: Request[Reply]) -> Reply:
        reply: Reply = await self._workers.do((self._number, request))
        return reply

    def observe(self, request: Request[Reply]) -> None:
        self._local.observe(request)

    def recall(self, metadata: ReplyMetadata) -> None:
        self._local.recall(metadata)

    def facts(self) -> dict[str, JsonValue]:
        return updated_facts(self._local.facts(), self._workers.facts)

    def notes(self) -> list[str]:
        return self._local.notes() + [note for notes in self._workers.notes.values() for note in notes]


class _Embedder(EmbedderBackend):
    def __init__(self, workers: _Workers, identity: dict[str, JsonValue]) -> None:
        self._workers = workers
        self.identity = identity

    async def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.array(await together(*map(self._workers.do, texts)), dtype=np.float32)
