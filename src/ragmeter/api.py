"""The Python API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ragmeter.dataset.cases import load_dataset
from ragmeter.profile import amend, load_profile, profile_from
from ragmeter.records import Row, Score
from ragmeter.report.flat import row_record
from ragmeter.run.plan import plan_run
from ragmeter.run.records import MetricSummary, Options
from ragmeter.run.session import Session
from ragmeter.store.store import Store


@dataclass(frozen=True)
class ScoredRow:
    id: str
    user_input: str
    response: str
    diagnosis: str
    scores: Mapping[str, Score]


@dataclass(frozen=True)
class Result:
    run_id: str
    metrics: Mapping[str, MetricSummary]
    coverage: float
    notes: tuple[str, ...]
    _rows: Sequence[Row] = field(repr=False)

    @property
    def rows(self) -> list[ScoredRow]:
        return [
            ScoredRow(row.case.id, row.case.user_input, row.answer.response, row.diagnosis, row.scores)
            for row in self._rows
        ]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each row, as `ragmeter export` writes it. `pandas.DataFrame` takes the list as it is."""
        return [row_record(self.run_id, row) for row in self._rows]


def score(
    rows: "str | PathLike[str] | Iterable[Mapping[str, Any]] | Any",
    *,
    metrics: Sequence[str] | None = None,
    profile: "str | PathLike[str] | Mapping[str, Any] | None" = None,
    system: Callable[..., Any] | None = None,
    label: str | None = None,
    save: bool = False,
    cache: bool = True,
) -> Result:
    """Scores rows: dicts, a pandas frame or a file's path. It also works inside a running event loop.

    The rows hold recorded answers, unless `system` is a function to ask. `profile` is a profile's path or its keys;
    without it the embedded judge scores. `save` stores the result as a run, and `cache=False` judges afresh.
    """
    with open_scoring(rows, metrics, profile, system, label=label, save=save, cache=cache) as session:
        run = session.evaluate()
    assert run.summary is not None
    return Result(run.run_id, run.summary.metrics, run.summary.coverage, run.summary.notes, session.rows)


def open_scoring(
    rows: Any,
    metrics: Sequence[str] | None,
    profile: "str | PathLike[str] | Mapping[str, Any] | None",
    system: Callable[..., Any] | None,
    *,
    label: str | None = None,
    save: bool = False,
    cache: bool = True,
) -> Session:
    if isinstance(profile, Mapping):
        settings = profile_from(profile, "profile", Path.cwd())
    else:
        settings = load_profile(None if profile is None else Path(profile))
    settings = amend(settings, sut=None)
    if system:
        settings = amend(settings, sut={"function": system})
    dataset = load_dataset(
        Path(rows) if isinstance(rows, str | PathLike) else rows, settings.reading, answered=not system
    )
    options = Options(label=label, metrics=(metrics,) if isinstance(metrics, str) else tuple(metrics or ()))
    return Session(plan_run(settings, options, dataset), Store(), kind="score", save=save, cache=cache)
