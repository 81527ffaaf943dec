"""The flow's connection to a Dask cluster. Every call blocks."""

import logging
import time
from contextlib import suppress
from contextvars import copy_context
from importlib.metadata import version
from typing import Any, cast

from prefect.context import TaskRunContext
from prefect.settings import PREFECT_API_URL
from prefect_dask.client import PrefectDaskClient

from ragmeter.errors import CannotMeasure, RagmeterError
from ragmeter.judge.interface import Model
from ragmeter.tasks.dask_worker import Order, Served, Share, get_ready, judge_on_worker, release
from ragmeter.text import shorten

_SECONDS_TO_CONNECT = 15
_SECONDS_FOR_A_WORKER = 60.0
_SECONDS_BETWEEN_LOOKS = 2.0


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        # Batches belong to the flow run, and not to whichever task happened to ask first.
        self._context = copy_context()
        self._context.run(TaskRunContext.__var__.set, cast(TaskRunContext, None))
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks would bury our one message
        connect: Any = PrefectDaskClient  # Dask's client has no types
        try:
            self._client = connect(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except Exception as error:  # which kind depends on the transport, and on what listens there
            raise CannotMeasure(
                f"Cannot use the Dask scheduler at {address} ({shorten(str(error))}). Start it, or mend `scheduler`."
            ) from None
        try:
            self.workers = self._wait_for_workers()
        except BaseException:
            self._client.close()
            raise

    def get_ready(self, share: Share, models: set[Model]) -> None:
        """Has every worker check its secrets and load its models, all at once."""
        arguments = (share, version("ragmeter"), PREFECT_API_URL.value(), models)
        checks = {
            worker: self._client.submit(get_ready, *arguments, workers=[worker], allow_other_workers=True, pure=False)
            for worker in self.workers
        }
        for worker, check in checks.items():
            if problem := self._result(check):
                raise type(problem)(f"The Dask worker at {worker} cannot judge. {problem}")

    def serve(self, order: Order) -> Served:
        preferred = {"workers": [self.workers[order.share.number]], "allow_other_workers": True}
        try:
            future = self._context.copy().run(self._client.submit, judge_on_worker, order, pure=False, **preferred)
        except Exception as error:
            raise self._failure(error) from None
        served: Served = self._result(future)
        return served

    def close(self, run: str) -> None:
        with suppress(Exception):  # the cluster may be gone, and workers forget an idle run by themselves
            self._client.run(release, run, wait=True, callback_timeout=_SECONDS_TO_CONNECT)
        self._client.close()

    def _result(self, future: Any) -> Any:
        """Dask gives a lost worker's task to another, and waits for ever if there is none."""
        try:
            while not future.done():
                try:
                    return future.result(_SECONDS_BETWEEN_LOOKS)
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
