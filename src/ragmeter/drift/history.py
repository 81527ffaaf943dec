"""A profile's drift series: which stored runs belong to it, and their scores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from pydantic import JsonValue

from ragmeter.comparison.comparability import measured_with
from ragmeter.errors import InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.metrics.settings import Weights
from ragmeter.models.drift import CanaryResult, Point
from ragmeter.models.runs import MetricSummary, Run
from ragmeter.stats.drift import WARM_UP
from ragmeter.stats.sample import Floats
from ragmeter.store.database import Database, select
from ragmeter.store.runs import list_runs
from ragmeter.store.spool import Change
from ragmeter.store.store import Store

# A question whose wording or expectations change is a new question, with a level of its own.
_ASKED = f"""
WITH chosen AS (SELECT unnest(ids) AS run_id, generate_subscripts(ids, 1) - 1 AS run
    FROM (SELECT from_json($1, '["VARCHAR"]') AS ids)),
asked AS (SELECT run, run_id, position, case_id, user_input, category,
    hash(case_id, user_input, "references", expected_ids, answerable) AS question
    FROM stored.answers JOIN chosen USING (run_id)),
recurring AS (SELECT question, row_number() OVER (ORDER BY min(case_id), question) - 1 AS place, min(case_id) AS id,
    min(user_input) AS user_input, arg_max(category, run) AS category
    FROM asked GROUP BY question HAVING count(DISTINCT run) >= {WARM_UP // 2})
"""
_QUESTIONS = f"{_ASKED} SELECT id, user_input, category FROM recurring ORDER BY place"
_SCORES = f"""{_ASKED}
SELECT list_position(from_json($2, '["VARCHAR"]'), metric) - 1 AS layer, run, place, avg(value) AS value
FROM stored.scores JOIN asked USING (run_id, position) JOIN recurring USING (question)
WHERE value IS NOT NULL AND layer IS NOT NULL GROUP BY ALL
"""


@dataclass(frozen=True)
class History:
    """Complete, covered, monitored runs that the canary did not disown, oldest first."""

    runs: list[Run]
    caches: dict[str, str | None]  # by run id, the judge's cache that served it
    accepted: str | None  # the run at which a user last accepted a new level
    latest: Run | None  # the last monitored run that completed, in the series or not
    canary: CanaryResult | None  # that run's
    left_out: int

    @property
    def points(self) -> list[Point]:
        return [Point(number=number, run_id=run.run_id, time=run.started_at) for number, run in enumerate(self.runs, 1)]

    def means(self, metric: str) -> list[float | None]:
        return [summary_of(run, metric).mean for run in self.runs]

    def comparable(self, metric: str) -> tuple[list[int], str | None]:
        """The places of the runs that measured a metric as the last did, and why earlier ones are left out."""
        wanted = self._yardstick(self.runs[-1], metric)
        places: list[int] = []
        reason = None
        for place, run in enumerate(self.runs):
            if run.run_id == self.accepted:
                places, reason = [], "a new level was accepted"
            if summary_of(run, metric).mean is None:
                continue
            if unlike := self._unlike(run, metric, wanted):
                reason = reason if places else unlike
            else:
                places.append(place)
        return places, reason

    def _unlike(self, run: Run, metric: str, wanted: dict[str, JsonValue]) -> str | None:
        last = self.runs[-1]
        if bool(run.provenance.judge) != bool(last.provenance.judge):
            return "imported scores may come from another judge"
        own = self._yardstick(run, metric)
        if changed := [words for words in wanted if own.get(words, wanted[words]) != wanted[words]]:
            return f"earlier runs were scored with {changed[0]}"
        caches = {self.caches.get(run.run_id), self.caches.get(last.run_id)} - {None}
        return "the judge's cache was emptied" if len(caches) > 1 and "another judge" in wanted else None

    @staticmethod
    def _yardstick(run: Run, metric: str) -> dict[str, JsonValue]:
        found = measured_with(run.provenance, metric)
        # An imported file need not show the parts of its overall score.
        if metric == OVERALL and run.kind != "import":
            found["other parts of overall"] = [
                name for name in parts_of_overall(run) if summary_of(run, name).mean is not None
            ]
        return found


@dataclass(frozen=True)
class QuestionScores:
    ids: list[str]
    texts: list[str]
    categories: list[str | None]
    tables: dict[str, Floats]  # by metric: a row for each run, a column for each question, NaN where there is no score


def summary_of(run: Run, metric: str) -> MetricSummary:
    return (run.summary.metrics.get(metric) if run.summary else None) or MetricSummary()


def parts_of_overall(run: Run) -> list[str]:
    return list(Weights.model_validate(run.provenance.formulas.get("weights", {})).parts())


def read_history(db: Database, profile: str) -> History:
    monitored = [run for run in reversed(list_runs(db, profile=profile)) if run.monitored]
    finished = [run for run in monitored if run.status == "completed"]
    watched = {record["run_id"]: record for record in select(db, "SELECT * FROM stored.monitoring")}
    canaries = {
        key: CanaryResult.model_validate(record["canary"]) for key, record in watched.items() if record["canary"]
    }
    disowned = {run_id for run_id, canary in canaries.items() if canary.changed}
    runs = [run for run in finished if run.summary and run.summary.covered and run.run_id not in disowned]
    accepted = select(db, "SELECT run_id FROM stored.accepted_levels WHERE profile = ? ORDER BY accepted_at", profile)
    return History(
        runs=runs,
        caches={run_id: record["cache_id"] for run_id, record in watched.items()},
        accepted=accepted[-1]["run_id"] if accepted else None,
        latest=finished[-1] if finished else None,
        canary=canaries.get(finished[-1].run_id) if finished else None,
        left_out=sum(run.status != "running" for run in monitored) - len(runs),
    )


def read_question_scores(db: Database, runs: Sequence[Run], metrics: Sequence[str]) -> QuestionScores:
    """Only questions that recur are read: others can have no usual level."""
    run_ids = json.dumps([run.run_id for run in runs])
    questions = db.execute(_QUESTIONS, [run_ids]).fetchall()
    found = db.execute(_SCORES, [run_ids, json.dumps(list(metrics))]).fetchnumpy()
    tables = np.full((len(metrics), len(runs), len(questions)), np.nan)
    tables[found["layer"], found["run"], found["place"]] = found["value"]
    ids, texts, categories = ([question[column] for question in questions] for column in range(3))
    return QuestionScores(ids, texts, categories, dict(zip(metrics, tables, strict=True)))


def count_scored_questions(db: Database, run: Run) -> dict[str, int]:
    query = """SELECT metric, count(DISTINCT case_id) FROM stored.scores JOIN stored.answers USING (run_id, position)
        WHERE run_id = ? AND value IS NOT NULL GROUP BY metric"""
    return dict(db.execute(query, [run.run_id]).fetchall())


def accept_level(store: Store, profile: str) -> str:
    """Starts a new baseline at the series' last run, and returns that run's id."""
    with store.reading() as db:
        runs = read_history(db, profile).runs
    if not runs:
        raise InputError(f"`{profile}` has no monitored run, so no level to accept. Add one with `run --monitor`.")
    record = {"profile": profile, "run_id": runs[-1].run_id, "accepted_at": datetime.now(UTC)}
    store.write([Change("accepted_levels", [record])])
    store.load()
    return runs[-1].run_id
