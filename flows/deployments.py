"""The four deployments of a profile. deployments/prefect.yaml says the same for a work pool."""

import glob
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.annotations import freeze

from ragmeter.errors import InputError
from ragmeter.flows.deployed import comparison, index_rebuild, manual, monitor
from ragmeter.unattended.readiness import Served
from ragmeter.unattended.rebuilds import EVENT, resource_id

# Each is rendered as plain text. A bare template would be parsed as JSON, and the payload's keys then obeyed.
EVENT_PARAMETERS = {
    name: {"__prefect_kind": "jinja", "template": template}
    for name, template in {
        "payload": "{{ event.payload | tojson }}",
        "event_id": "{{ event.id }}",
        "occurred": "{{ event.occurred }}",
    }.items()
}


def deployments_of(served: Served, home: Path) -> list[RunnerDeployment]:
    def deployment(flow: Flow[..., Any], **more: Any) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            flow,
            name=served.profile.name,
            description=(flow.description or "").partition("\n")[0],
            parameters={"profile": freeze(str(served.path)), "home": freeze(str(home))},
            entrypoint_type=EntrypointType.MODULE_PATH,
            **more,
        )

    rebuilt = DeploymentEventTrigger(
        name=f"{served.profile.name}: {EVENT}",
        expect={EVENT},
        match={"prefect.resource.id": glob.escape(resource_id(served.profile.index_name))},  # Prefect matches patterns
        parameters=EVENT_PARAMETERS,
    )
    return [
        deployment(monitor, schedules=_schedules(served)),
        deployment(manual),
        deployment(comparison),
        deployment(index_rebuild, triggers=[rebuilt]),
    ]


def _schedules(served: Served) -> list[CronSchedule]:
    settings = served.profile.schedule
    try:
        return [CronSchedule(cron=settings.cron, timezone=settings.timezone)] if settings.cron else []
    except ValueError:
        raise InputError(
            f"{served.path}, schedule: Prefect cannot read `{settings.cron}` in {settings.timezone}. "
            'Give minute, hour, day, month and weekday, like "0 2 * * *".'
        ) from None
