"""Metrics that a system escapes by no longer showing what it retrieves. Their silence must not pass for health."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ragmeter.drift.history import History, summary_of
from ragmeter.drift.records import Point
from ragmeter.metrics.catalog import built_in
from ragmeter.run.records import Run
from ragmeter.store.database import Database, select

_WORDS = {"retrieved_contexts": "its chunks", "retrieved_ids": "its documents' ids"}
_SHOWN = f"SELECT {', '.join(f'count({field}) AS {field}' for field in _WORDS)} FROM stored.answers WHERE run_id = ?"


class Hidden(NamedTuple):
    what: str
    since: Point


def hidden_metrics(db: Database, history: History) -> dict[str, Hidden]:
    """Those that the latest run asked for in vain, and that were scored since a level was last accepted.

    By whichever judge: a change of judge does not bring the chunks back, so it must not end the alarm.
    """
    ids, points = [run.run_id for run in history.runs], history.points
    first = ids.index(history.accepted) if history.accepted in ids else 0
    found = {}
    for name in history.runs[-1].provenance.metrics if history.runs else ():
        scored = [place for place in range(first, len(ids)) if _scored_here(history.runs[place], name)]
        if scored and (what := _withheld(db, history.runs[-1], name)):
            since = next(at for at in range(scored[-1] + 1, len(ids)) if _withheld(db, history.runs[at], name))
            found[name] = Hidden(what, points[since])
    return found


def hiding_sentences(hidden: Mapping[str, Hidden]) -> Iterator[str]:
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
    [shown] = select(db, _SHOWN, run.run_id)
    return next((words for field, words in _WORDS.items() if field in _needs(run, metric) and not shown[field]), None)


def _needs(run: Run, metric: str) -> Collection[str]:
    known = built_in(metric)
    return known.needs if known else run.provenance.section("custom", metric).get("uses", ())
