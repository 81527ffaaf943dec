"""What a run shows on its page in Prefect's UI. A server that refuses an artifact never fails the run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.futures import PrefectFuture, wait

from ragmeter.evaluation.runs import Session
from ragmeter.models.runs import Run
from ragmeter.report.markdown import summary_markdown

_SECONDS_BETWEEN_UPDATES = 3
_SECONDS_FOR_LAST_REPLIES = 10  # requests that have left are paid for


def _key(kind: str, run: Run) -> str:
    return "-".join([kind, *re.findall(r"[a-z0-9]+", run.profile.lower())])


@contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact could not be saved: %s", error)


def publish_markdown(kind: str, run: Run, markdown: str) -> None:
    title = markdown.partition("\n")[0].lstrip("# ")  # all that the list of artifacts shows
    with _optional():
        create_markdown_artifact(markdown, key=_key(kind, run), description=title)


def publish_summary(run: Run) -> None:
    publish_markdown("summary", run, summary_markdown(run))


def follow_progress(session: Session, futures: Sequence[PrefectFuture[Any]]) -> None:
    """Waits for the futures with a progress artifact, and raises what stopped the run, if anything did."""
    run, artifact = session.run, None
    with _optional():
        artifact = create_progress_artifact(0, key=_key("progress", run), description=f"Run {run.run_id}")
    pending = set(futures)
    while pending:
        pending = wait(list(pending), timeout=_SECONDS_BETWEEN_UPDATES).not_done
        if session.pipeline.stopped_by:
            wait(list(pending), timeout=_SECONDS_FOR_LAST_REPLIES)
            raise session.pipeline.stopped_by
        if artifact:
            with _optional():
                update_progress_artifact(cast(UUID, artifact), round(100 * session.pipeline.progress.share, 1))
