"""Sends an `index.rebuilt` event, and follows the run that it starts. It needs Prefect's API, and no home folder."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar
from uuid import NAMESPACE_URL, UUID, uuid5

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import DeploymentStatus
from prefect.exceptions import ObjectNotFound
from pydantic import JsonValue

from ragmeter.automation.rebuilds import EVENT, Rebuild, newest, read_payload, resource_id, run_for
from ragmeter.config.profile import Profile
from ragmeter.errors import CannotMeasure, InputError
from ragmeter.flows.rebuild_runs import REBUILD_FLOW, read_rebuilds
from ragmeter.utils.text import digest

T = TypeVar("T")

_SECONDS_FOR_A_RUN_TO_APPEAR = 60
_SECONDS_OF_OUTAGE = 120  # how long the server may be down, or the deployment not served, during a wait
_LONGEST_PAUSE = 5


@dataclass(frozen=True)
class SentEvent:
    deployment_id: UUID
    rebuild: Rebuild
    repeated: bool


def send_rebuild_event(
    client: SyncPrefectClient, profile: Profile, payload: dict[str, JsonValue], *, again: bool
) -> SentEvent:
    """Sends nothing if the newest event has the same payload. Going back to an earlier version is a new event."""
    deployment_id = _deployment_of(client, profile)
    last = newest(read_rebuilds(client, deployment_id))
    if last and not (again or last.failed) and _has_payload(last, payload):
        return SentEvent(deployment_id, last, repeated=True)
    # Two jobs that send one payload at once make one id. A later try makes another, since Prefect drops known ids.
    period = int(time.time() // _SECONDS_FOR_A_RUN_TO_APPEAR)
    event_id = str(uuid5(NAMESPACE_URL, digest([profile.index_name, payload, last and last.event_id, period])))
    event = {
        "id": event_id,
        "occurred": datetime.now(UTC).isoformat(),
        "event": EVENT,
        "resource": {"prefect.resource.id": resource_id(profile.index_name)},
        "payload": payload,
    }
    client.request("POST", "/events", json=[event])
    rebuild = _poll(lambda: run_for(event_id, read_rebuilds(client, deployment_id)), _SECONDS_FOR_A_RUN_TO_APPEAR)
    if rebuild is None:
        raise CannotMeasure(
            f"Prefect took the event, but started no run of `{profile.name}`. Check that the served profile watches "
            f"the index `{profile.index_name}`, and that its automation is enabled."
        )
    return SentEvent(deployment_id, rebuild, repeated=False)


def wait_for_end(client: SyncPrefectClient, sent: SentEvent, timeout: float | None) -> Rebuild:
    """Returns the run as it was last seen. After a timeout it has not ended."""
    rebuild, last_healthy = sent.rebuild, time.monotonic()

    def ended() -> bool:
        nonlocal rebuild, last_healthy
        try:
            found = run_for(rebuild.event_id, read_rebuilds(client, sent.deployment_id))
            if found is None:
                raise CannotMeasure(f"Flow run {rebuild.flow_run_id} is gone from Prefect. Send the event again.")
            rebuild = found
            if rebuild.ended or client.read_deployment(sent.deployment_id).status != DeploymentStatus.NOT_READY:
                last_healthy = time.monotonic()
            problem = "Nothing serves the deployment"
        except httpx.HTTPError:
            problem = "The Prefect server does not answer"
        if time.monotonic() - last_healthy > _SECONDS_OF_OUTAGE:
            raise CannotMeasure(f"{problem}. Start `ragmeter serve` or the worker, and repeat this command.")
        return rebuild.ended

    _poll(ended, timeout)
    return rebuild


def _deployment_of(client: SyncPrefectClient, profile: Profile) -> UUID:
    name = f"{REBUILD_FLOW}/{profile.name}"
    try:
        deployment = None if "/" in profile.name else client.read_deployment_by_name(name)
    except ObjectNotFound:
        deployment = None
    if deployment is None or deployment.paused:
        raise CannotMeasure(
            f"The deployment {name} is {'paused' if deployment else 'not'} on {client.api_url}. "
            "Start `ragmeter serve` with this profile."
        )
    return deployment.id


def _has_payload(rebuild: Rebuild, payload: dict[str, JsonValue]) -> bool:
    try:
        return read_payload(rebuild.payload) == read_payload(json.dumps(payload))
    except InputError:
        return False


def _poll(check: Callable[[], T], seconds: float | None) -> T:
    """The first true result, or the last one."""
    started = time.monotonic()
    while not (found := check()):
        waited = time.monotonic() - started
        if seconds is not None and waited >= seconds:
            break
        time.sleep(min(0.3 + waited / 10, _LONGEST_PAUSE, _LONGEST_PAUSE if seconds is None else seconds - waited))
    return found
