"""The `index.rebuilt` event: what its payload says, and which of several events is to be evaluated."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from pydantic import JsonValue

from ragmeter.automation.states import RunState, StateName
from ragmeter.errors import InputError
from ragmeter.models.runs import Options, Run
from ragmeter.store.runs import baseline_changes, pinned_baseline
from ragmeter.store.store import Store
from ragmeter.utils.text import encodable, shorten

EVENT = "index.rebuilt"


def resource_id(index_name: str) -> str:
    return f"index.{index_name}"


def read_payload(payload: str) -> Options:
    """The payload travels as JSON text, since Prefect would act on some keys of a real object."""
    try:
        # Encoded once more, to be rid of half surrogate pairs at any depth.
        facts = json.loads(encodable(json.dumps(json.loads(payload or "{}", parse_constant=str), ensure_ascii=False)))
    except ValueError:
        facts = None
    if not isinstance(facts, dict):
        raise InputError(
            f'The payload `{shorten(payload, 80)}` is not a JSON object. Write it like {{"version": "v2"}}.'
        )
    version: JsonValue = facts.pop("version", None)
    text = version if version is None or isinstance(version, str) else json.dumps(version)
    return Options(index_version=text or None, index_facts=facts, policy="no-regression")


@dataclass(frozen=True)
class Rebuild:
    """One flow run of a profile's index-rebuild deployment, and the event behind it."""

    flow_run_id: UUID
    created: datetime
    event_id: str
    occurred: datetime
    payload: str
    state: str
    message: str
    run_id: str | None
    ended: bool
    failed: bool  # also if it crashed or was cancelled, but not if it was superseded
    stopped_by_serve: bool = False  # it was cancelled because `serve` was stopped


def newest(rebuilds: Iterable[Rebuild]) -> Rebuild | None:
    """The run that counts for the event with the latest `occurred`."""
    events = _by_event(rebuilds).values()
    # A repeat does not make an event newer, whatever its `occurred`.
    latest = max(events, key=lambda runs: (runs[0].occurred, runs[0].created), default=None)
    return _run_that_counts(latest) if latest else None


def run_for(event_id: str, rebuilds: Iterable[Rebuild]) -> Rebuild | None:
    runs = _by_event(rebuilds).get(event_id)
    return _run_that_counts(runs) if runs else None


def reason_to_skip(own: UUID, rebuilds: list[Rebuild]) -> RunState | None:
    """Prefect forgets the ids of events after half an hour and at a restart, so repeats can get this far."""
    this = next((rebuild for rebuild in rebuilds if rebuild.flow_run_id == own), None)
    if this is None:
        return RunState(name=StateName.SUPERSEDED, message="Many events have come since this one.")
    first, latest = run_for(this.event_id, rebuilds), newest(rebuilds)
    if first and first != this:
        return RunState(
            name=StateName.SKIPPED, message=f"The event is a repeat. Flow run {first.flow_run_id} answers for it."
        )
    if latest and latest != this:
        when = latest.occurred.isoformat(timespec="seconds")
        message = f"Not evaluated, since a newer event occurred at {when}. See flow run {latest.flow_run_id}."
        return RunState(name=StateName.SUPERSEDED, message=message)
    return None


def _by_event(rebuilds: Iterable[Rebuild]) -> dict[str, list[Rebuild]]:
    events: dict[str, list[Rebuild]] = {}
    for rebuild in sorted(rebuilds, key=lambda rebuild: rebuild.created):
        events.setdefault(rebuild.event_id, []).append(rebuild)
    return events


def _run_that_counts(runs: list[Rebuild]) -> Rebuild:
    """An event's first run, unless that failed and the event came again."""
    tried = [run for run in runs if run.state != StateName.SKIPPED] or runs
    return next((run for run in tried if not run.failed), tried[-1])


def pin_first_baseline(run: Run, store: Store) -> bool:
    """Only the first: a baseline that followed each shipped index would hide a slow decay."""
    if not (run.summary and run.summary.covered and run.summary.coverage):
        return False
    with store.reading() as db:
        if pinned_baseline(db, run.profile):
            return False
    store.write(baseline_changes(run.profile, run.run_id))
    store.load()
    return True
