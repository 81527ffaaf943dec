"""Puts right, when `serve` starts, what its last end left behind."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled, Crashed, Scheduled

from ragmeter.flows.conduct import tell_of_crash
from ragmeter.flows.rebuild_runs import read_rebuilds
from ragmeter.flows.states import state_of
from ragmeter.unattended.endings import Ending, Word
from ragmeter.unattended.rebuilds import newest

_STOPPED_BY_SERVE = "Runner is shutting down."


def settle_abandoned_runs(client: SyncPrefectClient, served: Collection[UUID]) -> None:
    """One `serve` holds a home and its runs end with it, so no process stands behind these."""
    for run in _runs(client, served, "PENDING"):
        client.set_flow_run_state(run.id, Scheduled(), force=True)
    for run in _runs(client, served, "CANCELLING"):
        client.set_flow_run_state(run.id, Cancelled(message=run.state and run.state.message), force=True)
    for run in _runs(client, served, "RUNNING"):
        crashed: State[None] = Crashed(message="`ragmeter serve` was ended while this ran.")
        client.set_flow_run_state(run.id, crashed, force=True)
        tell_of_crash(None, run, crashed)


def skip_missed_runs(client: SyncPrefectClient, served: Collection[UUID]) -> None:
    """The latest makes up for the others. They would skip themselves, but each in a process of its own."""
    now, skipped = datetime.now(UTC), Ending(word=Word.SKIPPED, message="It was due while nothing served it.")
    for deployment_id in served:
        waiting = [run for run in _runs(client, [deployment_id], "SCHEDULED") if run.auto_scheduled]
        for run in [run for run in waiting if run.expected_start_time and run.expected_start_time < now][:-1]:
            client.set_flow_run_state(run.id, state_of(skipped), force=True)


def repeat_cut_off_rebuild(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """The newest index must get its verdict. Once only, in case that run is what brings `serve` down."""
    last = newest(read_rebuilds(client, deployment_id))
    if last and (last.state == Word.CRASHED or (last.ended and last.message == _STOPPED_BY_SERVE)):
        event = {"payload": last.payload, "event_id": last.event_id, "occurred": last.occurred.isoformat()}
        key = f"again {deployment_id} {last.event_id}"
        client.create_flow_run_from_deployment(deployment_id, parameters=event, idempotency_key=key)


def pause_unserved(client: SyncPrefectClient, served: Collection[UUID], home: Path) -> None:
    """A profile that is no longer served keeps its history, but its schedule stops, and `trigger` refuses it."""
    for deployment in client.read_deployments():
        ours = (deployment.entrypoint or "").startswith("ragmeter.") and deployment.parameters.get("home") == str(home)
        if ours and deployment.id not in served and not (deployment.work_pool_name or deployment.paused):
            client.pause_deployment(deployment.id)


def _runs(client: SyncPrefectClient, deployments: Collection[UUID], state_type: str) -> list[FlowRun]:
    return client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": list(deployments)}}),
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": [state_type]}}}),
        sort=FlowRunSort.EXPECTED_START_TIME_ASC,
    )
