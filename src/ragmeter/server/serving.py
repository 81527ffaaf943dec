"""Serves profiles until it is told to stop, after putting right what its last end left behind."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Scheduled

from ragmeter.automation.locks import announce, serving
from ragmeter.automation.readiness import Served
from ragmeter.automation.rebuilds import newest
from ragmeter.automation.states import RunState, StateName
from ragmeter.errors import CannotMeasure
from ragmeter.flows.rebuild_runs import REBUILD_FLOW, read_rebuilds
from ragmeter.flows.states import SERVE_PID, prefect_state, tell_of_crash
from ragmeter.server.connection import lasting_server
from ragmeter.server.deployments import deployments_of
from ragmeter.server.own_server import Address, own_server
from ragmeter.utils.text import shorten

_SECONDS_BETWEEN_POLLS = 2


def serve_profiles(
    profiles: Sequence[Served], home: Path, address: Address | None, ready: Callable[[str], None]
) -> None:
    """With no address it uses PREFECT_API_URL. `ready` is given the UI's URL once events are listened for."""
    deployments = [deployment for served in profiles for deployment in deployments_of(served, home)]
    with serving(home), ExitStack() as stack:
        server = stack.enter_context(own_server(address, home / "prefect")) if address else None
        api = f"{address.url}/api" if address else os.environ["PREFECT_API_URL"]
        stack.enter_context(lasting_server(api, own=bool(address)))
        # For the processes of the runs. Each prints one line, and its log goes to the server.
        os.environ.update({SERVE_PID: str(os.getpid()), "PYTHONSAFEPATH": "1", "PREFECT_API_URL": api})
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"

        def announce_ready() -> None:
            announce(home, api)
            ready(get_current_settings().ui_url or api)

        try:
            asyncio.run(_serve(deployments, home, server, announce_ready))
        except (httpx.HTTPError, DeploymentApplyError, ExceptionGroup) as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            cause = shorten(str(error)).rstrip(".")
            raise CannotMeasure(f"The Prefect server at {api} failed: {cause}. Check it, and start again.") from None


async def _serve(
    deployments: list[RunnerDeployment], home: Path, server: "subprocess.Popen[bytes] | None", ready: Callable[[], None]
) -> None:
    # Schedules stay on after a stop, so that the next start makes up for a missed night.
    runner = Runner("ragmeter", query_seconds=_SECONDS_BETWEEN_POLLS, prefetch_seconds=0, pause_on_shutdown=False)
    served = {await runner.aadd_deployment(deployment): deployment for deployment in deployments}

    def recover() -> None:
        with get_client(sync_client=True) as client:
            pause_unserved(client, served, home)
            settle_abandoned_runs(client, served)
            skip_missed_runs(client, served)
            for deployment_id, deployment in served.items():
                if deployment.flow_name == REBUILD_FLOW:
                    repeat_cut_off_rebuild(client, deployment_id)

    await asyncio.to_thread(recover)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, runner.handle_sigterm)
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    if runner.started:
        ready()
    while not (await asyncio.wait([running], timeout=1))[0]:
        if server and server.poll() is not None:
            running.cancel()
            raise CannotMeasure(
                f"The Prefect server has ended. Read {home / 'prefect' / 'server.log'}, and start again."
            )
    await running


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
    now, skipped = datetime.now(UTC), RunState(name=StateName.SKIPPED, message="It was due while nothing served it.")
    for deployment_id in served:
        waiting = [run for run in _runs(client, [deployment_id], "SCHEDULED") if run.auto_scheduled]
        for run in [run for run in waiting if run.expected_start_time and run.expected_start_time < now][:-1]:
            client.set_flow_run_state(run.id, prefect_state(skipped), force=True)


def repeat_cut_off_rebuild(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """The newest index must get its verdict. Once only, in case that run is what brings `serve` down."""
    last = newest(read_rebuilds(client, deployment_id))
    if last and (last.state == StateName.CRASHED or (last.ended and last.message == _STOPPED_BY_SERVE)):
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
