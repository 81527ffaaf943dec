"""The Python API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ragmeter.config.profile import Profile, amend, load_profile, profile_from
from ragmeter.dataset.cases import Dataset, load_dataset
from ragmeter.errors import CannotMeasure, InputError
from ragmeter.evaluation.plan import plan_run
from ragmeter.evaluation.runs import evaluate, prepare_run
from ragmeter.evaluation.summary import check_thresholds
from ragmeter.metrics.overall import OVERALL
from ragmeter.models.rows import Row, Score
from ragmeter.models.runs import MetricSummary, Options, Run
from ragmeter.report.export import row_records
from ragmeter.store.store import Store

# A pandas frame fits too: it is iterable, and naming it here would import pandas.
Rows = str | PathLike[str] | Mapping[str, Any] | Iterable[Any]
ProfileSource = str | PathLike[str] | Mapping[str, Any] | None

_LIMITS = ("concurrency", "requests_per_minute", "tokens_per_minute", "timeout")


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
    _run: Run = field(repr=False)
    _rows: Sequence[Row] = field(repr=False)

    @property
    def rows(self) -> list[ScoredRow]:
        return [
            ScoredRow(row.case.id, row.case.user_input, row.answer.response, row.diagnosis, row.scores)
            for row in self._rows
        ]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each row, as `ragmeter export` writes it. `pandas.DataFrame` takes the list as it is."""
        return list(row_records(self._run, self._rows))


def score(
    rows: Rows,
    *,
    metrics: Sequence[str] | None = None,
    profile: ProfileSource = None,
    system: Callable[..., Any] | None = None,
    label: str | None = None,
    save: bool = False,
    cache: bool = True,
) -> Result:
    """Scores rows: dicts, a pandas frame or a file's path. It also works inside a running event loop.

    The rows hold recorded answers, unless `system` is a function to ask. `profile` is a profile's path or its keys;
    without it the embedded judge scores. `save` stores the result as a run, and `cache=False` judges afresh.
    """
    settings = _settings(profile, system)
    options = Options(label=label, metrics=(metrics,) if isinstance(metrics, str) else tuple(metrics or ()))
    plan = plan_run(settings, options, _dataset(rows, settings))
    run, scored = evaluate(prepare_run(plan, Store(), kind="score", save=save, cache=cache))
    assert run.summary is not None
    return Result(run.run_id, run.summary.metrics, run.summary.coverage, run.summary.notes, run, scored)


def assert_quality(
    rows: Rows,
    thresholds: Mapping[str, float] | None = None,
    *,
    profile: ProfileSource = None,
    system: Callable[..., Any] | None = None,
) -> None:
    """For test suites. Raises AssertionError, with the unsupported claims, if a row misses a threshold.

    Where a score could not be had it raises CannotMeasure, which pytest shows as an error.
    """
    __tracebackhide__ = True
    settings = amend(_settings(profile, system), thresholds=dict(thresholds or {}))
    dataset = _dataset(rows, settings)
    metrics = (*settings.thresholds, *(name for case in dataset.cases for name in case.thresholds))
    if OVERALL in metrics:  # else it would be made of whichever parts have thresholds too
        metrics += tuple(name for name in settings.metrics if name in settings.scoring.weights.parts())
    if not metrics:
        raise InputError('There is no threshold to check. Pass some, such as {"faithfulness": 0.8}.')
    plan = plan_run(settings, Options(metrics=metrics), dataset)
    run, scored = evaluate(prepare_run(plan, Store(), kind="score", save=False))
    checks = check_thresholds(scored, settings.thresholds, run.provenance.metrics)
    for outcome, error in (("missed", AssertionError), ("error", CannotMeasure)):
        if found := [check.explanation() for check in checks if check.outcome == outcome]:
            raise error("\n\n".join(found))


def _settings(profile: ProfileSource, system: Callable[..., Any] | None) -> Profile:
    """Only `system` is ever asked. Of a `[sut]` that names another system, only the limits hold for it."""
    if isinstance(profile, Mapping):
        own = dict(profile.get("sut") or {})
        settings = profile_from({**profile, "sut": None}, "profile", Path.cwd())
    else:
        settings = load_profile(None if profile is None else Path(profile))
        own = settings.sut.model_dump(exclude_unset=True) if settings.sut else {}
    if own.get("base_url") or own.get("function", system) is not system:
        own = {key: own[key] for key in _LIMITS if key in own}
    recorded = amend(settings, sut=None)
    return amend(recorded, sut=own | {"function": system}) if system else recorded


def _dataset(rows: Rows, settings: Profile) -> Dataset:
    source: Any = Path(rows) if isinstance(rows, str | PathLike) else rows
    is_one_row = isinstance(source, Mapping) and any(isinstance(value, str) for value in source.values())
    return load_dataset([source] if is_one_row else source, settings.reading, answered=settings.sut is None)
