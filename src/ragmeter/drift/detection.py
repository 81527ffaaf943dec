"""Looks for drift in a profile's history, or in a file of means."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ragmeter.comparison.sides import assumed_directions, lower_is_better
from ragmeter.config.profile import Profile
from ragmeter.config.sections import DriftSettings
from ragmeter.dataset.names import known_metric
from ragmeter.dataset.series import Series
from ragmeter.drift.history import (
    History,
    parts_of_overall,
    read_history,
    summary_of,
)
from ragmeter.drift.suspects import suspects
from ragmeter.errors import InputError
from ragmeter.judge.canary import current_epoch
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.overall import OVERALL
from ragmeter.models.drift import Alarm, DriftReport, MetricDrift, Point, ScoreDrop
from ragmeter.models.runs import Run
from ragmeter.stats.drift import WARM_UP, Drift, Episode, drift_in_means, drift_in_scores, merge_episodes
from ragmeter.stats.sample import Floats
from ragmeter.store.database import Database
from ragmeter.store.drift import QuestionScores, answer_traits, count_scored_questions, read_question_scores
from ragmeter.store.store import Store
from ragmeter.utils.text import count, digest, suggestion

_QUESTIONS_NAMED = 10


class _Hidden(NamedTuple):
    """What the system no longer shows, so that a metric cannot be scored."""

    what: str
    since: Point


@dataclass(frozen=True)
class _Watched:
    """One metric. The runs in `drift` count along `points`."""

    drift: Drift
    points: Sequence[Point]
    lower_is_better: bool
    hidden: _Hidden | None = None
    scored: int = 0  # questions in the latest run


def drift_in_file(series: Series, profile: Profile) -> DriftReport:
    settings = profile.drift
    watched = {}
    for name in _chosen(settings, series.metrics):
        lower = lower_is_better(name, profile)
        scored = [(number, line) for number, line in enumerate(series.points, 1) if line.values[name] is not None]
        means = [line.values[name] for _, line in scored]
        points = [Point(number=number, run_id=line.run_id, time=line.time) for number, line in scored]
        watched[name] = _Watched(
            drift_in_means(means, settings.rule, settings.window, lower_is_better=lower), points, lower
        )
    stale = [name for name in watched if series.points[-1].values[name] is None]
    notes = [*series.notes, *([f"The last line has no value for {', '.join(stale)}."] if stale else [])]
    notes += assumed_directions(watched, [name for name in watched if watched[name].lower_is_better])
    return _report(series.name, settings, len(series.points), watched, None, notes)


def drift_in_store(store: Store, profile: Profile) -> DriftReport:
    settings = profile.drift
    with store.reading() as db:
        history = read_history(db, profile.name)
        hidden = _hidden_metrics(db, history)
        names = _names_to_watch(history.runs[-1], hidden, profile) if history.runs else []
        scores = read_question_scores(db, history.runs, names, WARM_UP // 2)
        scored = count_scored_questions(db, history.runs[-1]) if history.runs else {}
    watched, restarts, points = {}, defaultdict(list), history.points
    for name in names:
        places, restart = history.comparable(name)
        found = _watch(history, scores, name, places, settings, [points[place] for place in places])
        watched[name] = replace(found, hidden=hidden.get(name), scored=scored.get(name, 0))
        if restart and places:
            restarts[points[places[0]], restart].append(name)
    notes = [
        f"The baseline of {'every metric' if metrics == names else ', '.join(metrics)} begins at {point}: {reason}."
        for (point, reason), metrics in restarts.items()
    ]
    report = _report(profile.name, settings, len(history.runs), watched, scores, [*notes, *_notes(history, hidden)])
    if history.runs and not names:
        message = f"Nothing was tested: the latest run has no scores for {', '.join(settings.metrics) or 'any metric'}."
        report = report.model_copy(update={"message": message})
    report = report.model_copy(update={"message": " ".join([report.message, *_what_went_untested(report, history)])})
    if report.since:
        with store.reading() as db:
            changes = tuple(suspects(db, history.runs[report.since.number - 2], history.runs[-1]))
        report = report.model_copy(update={"changes": changes})
    return _with_canary(report, history, current_epoch(store.home, profile.judge))


def _scored(run: Run) -> list[str]:
    return [name for name, metric in (run.summary.metrics if run.summary else {}).items() if metric.mean is not None]


def _names_to_watch(latest: Run, hidden: Collection[str], profile: Profile) -> list[str]:
    known = [*_scored(latest), *hidden]
    names = _chosen(profile.drift, known, profile)
    # Overall starts a new baseline when it loses a part, so whoever watches it alone must hear of that part.
    lost = [name for name in hidden if name in parts_of_overall(latest)] if OVERALL in profile.drift.metrics else []
    return list(dict.fromkeys([*names, *lost]))


def _chosen(settings: DriftSettings, known: Sequence[str], profile: Profile | None = None) -> list[str]:
    """A profile's metric may be missing from one night's run, which is no reason to stop watching the others."""
    wanted = [name if name in known else known_metric(name) or name for name in settings.metrics]
    for name in wanted:
        if name not in known and (profile is None or profile.unknown_metric([name])):
            raise InputError(f"The series has no scores for `{name}`. {suggestion(name, known)}")
    return [name for name in known if name in wanted or not wanted]


def _watch(
    history: History, scores: QuestionScores, name: str, places: list[int], settings: DriftSettings, points: list[Point]
) -> _Watched:
    runs, table = [history.runs[place] for place in places], scores.tables[name][places]
    lower = history.runs[-1].provenance.metrics[name].lower_is_better
    if runs and _questions_recur(runs, table, name):
        found = drift_in_scores(table, scores.categories, settings.rule, settings.window, lower_is_better=lower)
    else:
        means = [summary_of(run, name).mean for run in runs]
        found = drift_in_means(means, settings.rule, settings.window, lower_is_better=lower)
    return _Watched(found, points, lower)


def _questions_recur(runs: Sequence[Run], table: Floats, metric: str) -> bool:
    """Not so for imported means, or for a fresh sample of live traffic each night."""
    if not all(summary_of(run, metric).scored for run in runs):
        return False
    regulars = ((~np.isnan(table[:WARM_UP])).sum(axis=0) >= WARM_UP // 2).sum()
    repeats = runs[0].provenance.profile.get("repeats")
    return bool(2 * regulars * (repeats if isinstance(repeats, int) else 1) >= summary_of(runs[0], metric).scored)


def _what_went_untested(report: DriftReport, history: History) -> Iterator[str]:
    """It stands in the message, since a bare "No drift" would claim more than was tested."""
    if not (history.runs and history.latest):
        return
    if history.latest is not history.runs[-1]:
        yield f"That is the state before the latest monitored run, {history.latest.run_id}, which was left out."
        return
    most = max(report.metrics.values(), key=lambda metric: metric.untested or 0, default=None)
    if most and most.untested and most.tested and not most.runs_needed:
        yield (
            f"Only {most.tested:,} of {most.tested + most.untested:,} questions were tested: "
            f"a new or changed one counts after {WARM_UP} runs."
        )
    if failed := max((summary_of(history.latest, name).failed for name in report.metrics), default=0):
        yield f"{count(failed, 'row')} failed in the latest run, and went untested."


def _notes(history: History, hidden: Collection[str]) -> Iterator[str]:
    if history.left_out:
        yield f"Left out, as unfinished, under the coverage floor or by the canary: {count(history.left_out, 'run')}."
    recently = dict.fromkeys(name for run in history.runs[-WARM_UP:] for name in _scored(run))
    if gone := [name for name in recently if name not in (*_scored(history.runs[-1]), *hidden)]:
        yield f"No longer scored, and so not watched: {', '.join(gone)}."


def _with_canary(report: DriftReport, history: History, epoch: int) -> DriftReport:
    canary, run = history.canary, history.latest
    if not (canary and run and canary.changed and run.provenance.judge.get("epoch") == epoch):
        return report.model_copy(update={"canary": canary})
    message = (
        f"The judge has changed behind its name: it departs from its frozen verdicts on {canary.departed} of "
        f"{canary.asked} requests, against {canary.departed_at_start} of {canary.asked_at_start} at the start. "
        f"Run {run.run_id} says nothing about the system. Restore the judge, or use `ragmeter drift --accept-judge`."
    )
    notes = (f"Before that: {report.message}", *report.notes)
    return report.model_copy(update={"canary": canary, "judge_changed": True, "message": message, "notes": notes})


def _report(
    series: str,
    settings: DriftSettings,
    runs: int,
    watched: dict[str, _Watched],
    scores: QuestionScores | None,
    notes: Sequence[str],
) -> DriftReport:
    metrics = {name: _metric(found, scores) for name, found in watched.items()}
    onsets = [metric.alarms[-1].since for metric in metrics.values() if metric.alarm]
    since = min(onsets, key=lambda point: point.number, default=None)
    hidden = {name: found.hidden for name, found in watched.items() if found.hidden}
    return DriftReport(
        alarm=since is not None,
        message=" ".join([_message(metrics, since), *_hiding_sentences(hidden)]),
        series=series,
        rule=settings.rule,
        runs=runs,
        since=since,
        episode=_episode(series, metrics) if since else None,
        metrics=metrics,
        notes=tuple(notes),
    )


def _metric(watched: _Watched, scores: QuestionScores | None) -> MetricDrift:
    found, points = watched.drift, watched.points
    questions = [
        ScoreDrop(name=scores.ids[column], user_input=scores.texts[column], before=fall.before, after=fall.after)
        for column, fall in found.questions[:_QUESTIONS_NAMED]
        if scores
    ]
    metric = MetricDrift(
        alarm=found.alarm,
        baseline=found.baseline,
        recent=found.recent,
        threshold=found.threshold,
        sd=found.sd,
        lower_is_better=watched.lower_is_better,
        first=points[0] if points else None,
        runs=len(points),
        runs_needed=found.runs_needed,
        tested=found.tested,
        untested=None if found.tested is None else max(0, watched.scored - found.tested),
        alarms=tuple(
            Alarm(
                since=points[one.since], raised=points[one.raised], cleared=points[one.cleared] if one.cleared else None
            )
            for one in found.episodes
        ),
        categories=tuple(ScoreDrop(name=name, before=fall.before, after=fall.after) for name, fall in found.categories),
        questions=tuple(questions),
    )
    if watched.hidden is None:
        return metric
    # An alarm that stood when the scores ceased goes on, as the same episode.
    since = watched.hidden.since
    alarms = metric.alarms if metric.alarm else (*metric.alarms, Alarm(since=since, raised=since, cleared=None))
    return metric.model_copy(update={"alarm": True, "recent": None, "runs_needed": 0, "alarms": alarms})


def _episode(series: str, metrics: dict[str, MetricDrift]) -> str:
    alarms = [alarm for metric in metrics.values() for alarm in metric.alarms]
    merged = merge_episodes(
        [Episode(a.since.number, a.raised.number, a.cleared.number if a.cleared else None) for a in alarms]
    )
    raised = next(alarm.raised for alarm in alarms if alarm.raised.number == merged[-1].raised)
    return digest([series, raised.run_id or raised.number], 12)


def _message(metrics: dict[str, MetricDrift], since: Point | None) -> str:
    if since:
        return f"Drift since {since}, in {', '.join(name for name, metric in metrics.items() if metric.alarm)}."
    if not metrics:
        return "Too little history to test for drift: no run is in the series. `ragmeter run --monitor` adds one."
    waiting = {name: metric.runs_needed for name, metric in metrics.items() if metric.runs_needed}
    if len(waiting) == len(metrics):
        return f"Too little history to test for drift: it takes {count(min(waiting.values()), 'more run')}."
    return "No drift." + (f" Too little history to test {', '.join(waiting)}." if waiting else "")


def _hidden_metrics(db: Database, history: History) -> dict[str, _Hidden]:
    """The metrics that the latest run could not score, though they were scored since a level was last accepted.

    By whichever judge: a change of judge does not bring the chunks back, so it must not end the alarm.
    """
    ids, points = [run.run_id for run in history.runs], history.points
    first = ids.index(history.accepted) if history.accepted in ids else 0
    found = {}
    for name in history.runs[-1].provenance.metrics if history.runs else ():
        scored = [place for place in range(first, len(ids)) if _scored_here(history.runs[place], name)]
        if scored and (what := _withheld(db, history.runs[-1], name)):
            since = next(at for at in range(scored[-1] + 1, len(ids)) if _withheld(db, history.runs[at], name))
            found[name] = _Hidden(what, points[since])
    return found


def _hiding_sentences(hidden: Mapping[str, _Hidden]) -> Iterator[str]:
    for what in dict.fromkeys(each.what for each in hidden.values()):
        names = ", ".join(name for name, each in hidden.items() if each.what == what)
        yield f"The system no longer shows {what}, so {names} cannot be scored."
    if hidden:
        yield "Restore that, or accept it with `ragmeter drift --accept`."


def _scored_here(run: Run, metric: str) -> bool:
    """Another tool may have seen chunks that ragmeter never did, so an import counts only if it was vouched for."""
    return bool(run.provenance.judge) and summary_of(run, metric).mean is not None


def _withheld(db: Database, run: Run, metric: str) -> str | None:
    """What the metric needs and no answer of the run shows, if that left it with no score."""
    summary = summary_of(run, metric)
    if run.kind == "import" or summary.mean is not None or not summary.not_applicable:
        return None
    traits, needs = answer_traits(db, run), _needs(run, metric)
    if "retrieved_contexts" in needs and not traits.shows_chunks:
        return "its chunks"
    return "its documents' ids" if "retrieved_ids" in needs and not traits.shows_ids else None


def _needs(run: Run, metric: str) -> Collection[str]:
    known = built_in(metric)
    return known.needs if known else run.provenance.section("custom", metric).get("uses", ())
