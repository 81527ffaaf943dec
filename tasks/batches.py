"""The stages that every batch of rows goes through."""

from dataclasses import replace

from ragmeter.tasks.handles import Batch, RunHandle, stage


@stage("query-sut", "query {first}-{last}")
def query_sut(run: RunHandle, first: int, last: int) -> Batch:
    batch = Batch(run.run_id, first - 1, last)
    batch.session.query(batch.rows)
    return batch


@stage("capture-rephrase", "capture {batch}")
def capture_rephrase(batch: Batch) -> Batch:
    batch.session.capture(batch.rows)
    return replace(batch)


@stage("judge", "{metric} {batch}")
def judge(batch: Batch, metric: str) -> Batch:
    batch.session.judge(batch.rows, next(known for known in batch.session.plan.metrics if known.name == metric))
    return replace(batch)


@stage("diagnose", "diagnose {judged[0]}")
def diagnose(judged: list[Batch]) -> Batch:
    batch = judged[0]
    batch.session.keep(batch.rows)
    return replace(batch)
