"""Whether a scheduled run is still needed."""

from datetime import datetime

from ragmeter.store.runs import list_runs
from ragmeter.store.store import Store


def monitored_since(store: Store, profile: str, time: datetime) -> bool:
    with store.reading() as db:
        runs = list_runs(db, profile=profile)
    return any(run.monitored and run.status == "completed" and run.started_at >= time for run in runs)
