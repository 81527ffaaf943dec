"""Aggregates a run and stores it."""

from dataclasses import dataclass

from ragmeter.models.runs import Summary
from ragmeter.tasks.artifacts import publish_summary
from ragmeter.tasks.handles import Batch, RunHandle, stage


@dataclass(frozen=True)
class Aggregated(RunHandle):
    summary: Summary


@stage("aggregate")
def aggregate(batches: list[Batch]) -> Aggregated:
    return Aggregated(batches[0].run_id, batches[0].session.aggregate())


@stage("store")
def store(aggregated: Aggregated) -> RunHandle:
    publish_summary(aggregated.session.complete(aggregated.summary))
    return RunHandle(aggregated.run_id)
