"""A profile's drift series: which stored runs belong to it, and their scores."""

from dataclasses import dataclass

from pydantic import JsonValue

from ragmeter.comparison.comparability import measured_with
from ragmeter.errors import InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.metrics.settings import Weights
from ragmeter.models.drift import CanaryResult, Point
from ragmeter.models.runs import MetricSummary, Run
from ragmeter.store.database import Database
from ragmeter.store.drift import accepted_level_changes, last_accepted_run, read_monitoring
from ragmeter.store.runs import list_runs
from ragmeter.store.store import Store


@dataclass(frozen=True)
class History:
    """The monitored runs that are completed and covered, and at which the canary found the same judge. Oldest first."""

    runs: list[Run]
    caches: dict[str, str | None]  # by run id, the judge's cache that served it
    accepted: str | None  # the run at which a user last accepted a new level
    latest: Run | None  # the last monitored run that completed, in the series or not
    canary: CanaryResult | None  # that run's
    left_out: int

    @property
    def points(self) -> list[Point]:
        return [Point(number=number, run_id=run.run_id, time=run.started_at) for number, run in enumerate(self.runs, 1)]

    def comparable(self, metric: str) -> tuple[list[int], str | None]:
        """The places of the runs that measured a metric as the last did, and why earlier ones are left out."""
        wanted = self._measured_with(self.runs[-1], metric)
        places: list[int] = []
        reason = None
        for place, run in enumerate(self.runs):
            if run.run_id == self.accepted:
                places, reason = [], "a new level was accepted"
            if summary_of(run, metric).mean is None:
                continue
            if difference := self._why_not_comparable(run, metric, wanted):
                reason = reason if places else difference
            else:
                places.append(place)
        return places, reason

    def _why_not_comparable(self, run: Run, metric: str, wanted: dict[str, JsonValue]) -> str | None:
        last = self.runs[-1]
        if bool(run.provenance.judge) != bool(last.provenance.judge):
            return "imported scores may come from another judge"
        own = self._measured_with(run, metric)
        if changed := [words for words in wanted if own.get(words, wanted[words]) != wanted[words]]:
            return f"earlier runs were scored with {changed[0]}"
        caches = {self.caches.get(run.run_id), self.caches.get(last.run_id)} - {None}
        return "the judge's cache was emptied" if len(caches) > 1 and "another judge" in wanted else None

    @staticmethod
    def _measured_with(run: Run, metric: str) -> dict[str, JsonValue]:
        found = measured_with(run.provenance, metric)
        # An imported file need not show the parts of its overall score.
        if metric == OVERALL and run.kind != "import":
            found["other parts of overall"] = [
                name for name in parts_of_overall(run) if summary_of(run, name).mean is not None
            ]
        return found


def summary_of(run: Run, metric: str) -> MetricSummary:
    return (run.summary.metrics.get(metric) if run.summary else None) or MetricSummary()


def parts_of_overall(run: Run) -> list[str]:
    return list(Weights.model_validate(run.provenance.formulas.get("weights", {})).parts())


def read_history(db: Database, profile: str) -> History:
    monitored = [run for run in reversed(list_runs(db, profile=profile)) if run.monitored]
    finished = [run for run in monitored if run.status == "completed"]
    caches, canaries = read_monitoring(db)
    other_judge = {run_id for run_id, canary in canaries.items() if canary.changed}
    runs = [run for run in finished if run.summary and run.summary.covered and run.run_id not in other_judge]
    return History(
        runs=runs,
        caches=caches,
        accepted=last_accepted_run(db, profile),
        latest=finished[-1] if finished else None,
        canary=canaries.get(finished[-1].run_id) if finished else None,
        left_out=sum(run.status != "running" for run in monitored) - len(runs),
    )


def accept_level(store: Store, profile: str) -> str:
    """Starts a new baseline at the series' last run, and returns that run's id."""
    with store.reading() as db:
        runs = read_history(db, profile).runs
    if not runs:
        raise InputError(f"`{profile}` has no monitored run, so no level to accept. Add one with `run --monitor`.")
    store.write(accepted_level_changes(profile, runs[-1].run_id))
    store.load()
    return runs[-1].run_id
