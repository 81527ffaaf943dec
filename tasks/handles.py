"""What tasks pass to each other. Prefect walks and hashes every argument, so the rows stay in the session."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

from ragmeter.evaluation.runs import Session

R = TypeVar("R")

_sessions: dict[str, Session] = {}


@dataclass(frozen=True)
class RunHandle:
    """The graph's edges follow object identity, so every task returns a new handle."""

    run_id: str

    @property
    def session(self) -> Session:
        return _sessions[self.run_id]


@dataclass(frozen=True)
class Batch(RunHandle):
    start: int
    stop: int

    @property
    def rows(self) -> range:
        return range(self.start, self.stop)

    def __str__(self) -> str:
        return f"{self.start + 1}-{self.stop}"


def register(session: Session) -> RunHandle:
    _sessions[session.run.run_id] = session
    return RunHandle(session.run.run_id)


@contextmanager
def running(run: RunHandle) -> Iterator[Session]:
    try:
        with run.session as session:
            yield session
    finally:
        del _sessions[run.run_id]


def stage(name: str, run_name: str | None = None) -> Callable[[Callable[..., R]], Task[..., R]]:
    """A task with no cache, since Prefect's would merge repeats, and with no stored result.

    Its arguments are untyped for callers, who pass futures that Prefect turns into values.
    """
    return task(name=name, task_run_name=run_name or name, cache_policy=NO_CACHE, persist_result=False)
