"""Sends alarms, failed gates and failed runs to the receivers in `[notify]`. Nothing here fails a run."""

import asyncio
import os
from functools import partial
from pathlib import Path

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.utilities.urls import url_for

from ragmeter.automation.notices import Alerts, Receiver, alerts_of, post_to_webhook, send_notices
from ragmeter.config.profile import Profile
from ragmeter.config.sections import NotifySettings
from ragmeter.errors import CannotMeasure
from ragmeter.models.runs import Outcome
from ragmeter.store.notices import Notice
from ragmeter.store.store import Store
from ragmeter.tasks.evaluation import stage


@stage("notify")
def notify(profile: Profile, home: Path, outcome: Outcome) -> Outcome:
    assert profile.notify is not None
    return outcome.with_notices(*send(Store(home), profile.name, profile.notify, alerts_of(outcome)))


def send(store: Store, profile: str, settings: NotifySettings, alerts: Alerts, url: str | None = None) -> list[str]:
    """Returns a sentence for each receiver that could not be notified."""
    receivers: dict[str, Receiver] = {}
    if settings.webhook or settings.webhook_env:
        receivers["webhook"] = partial(post_to_webhook, settings)
    if settings.block:
        receivers["block"] = partial(_send_through_block, settings.block)
    # A temporary server has no page to link to.
    if url is None and (context := FlowRunContext.get()) and context.flow_run and os.environ.get("PREFECT_API_URL"):
        url = url_for(context.flow_run)
    return send_notices(store, profile, alerts, receivers, url)


def _send_through_block(slug: str, notice: Notice) -> None:
    import prefect.blocks.notifications  # noqa: F401  (Block.load knows only the types that were imported)

    if not (api := os.environ.get("PREFECT_API_URL")):
        raise CannotMeasure(f"Set PREFECT_API_URL to the server that holds {slug}.")
    try:
        with temporary_settings({PREFECT_API_URL: api}):
            block = Block.load(slug)
        if isinstance(block, NotificationBlock):
            with block.raise_on_failure():
                sending = block.notify(notice.text, subject=f"ragmeter: {notice.state}")
                if asyncio.iscoroutine(sending):  # Prefect's own blocks send at once, but others need not
                    asyncio.run(sending)
            return
    except Exception as error:  # a block may raise anything, and its text may hold its secret
        raise CannotMeasure(f"Check that {slug} exists and works ({type(error).__name__}).") from None
    raise CannotMeasure(f"{slug} is no notification block. Name another in [notify].")
