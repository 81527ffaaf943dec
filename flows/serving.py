"""Serves profiles until it is told to stop."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx
from prefect import get_client
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.runner import Runner
from prefect.settings import get_current_settings

from ragmeter.errors import CannotMeasure
from ragmeter.flows import recovery
from ragmeter.flows.conduct import SERVE_PID
from ragmeter.flows.deployments import deployments_of
from ragmeter.flows.own_server import Address, own_server
from ragmeter.flows.rebuild_runs import REBUILD_FLOW
from ragmeter.flows.server import lasting_server
from ragmeter.text import shorten
from ragmeter.unattended.locks import announce, serving
from ragmeter.unattended.readiness import Served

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
            recovery.pause_unserved(client, served, home)
            recovery.settle_abandoned_runs(client, served)
            recovery.skip_missed_runs(client, served)
            for deployment_id, deployment in served.items():
                if deployment.flow_name == REBUILD_FLOW:
                    recovery.repeat_cut_off_rebuild(client, deployment_id)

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
