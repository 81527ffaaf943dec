"""Starts the evaluation flow from a command. Bad input is refused first, so Prefect is imported late."""

import asyncio
from pathlib import Path

from ragmeter.evaluation.clients import open_local_judge, require_cluster
from ragmeter.evaluation.plan import configure
from ragmeter.evaluation.resume import plan_from_profile
from ragmeter.evaluation.runs import check_run
from ragmeter.flows.failures import telling_of_failure
from ragmeter.judge.cache import CACHE_FILE, Cache
from ragmeter.models.runs import Options, Outcome
from ragmeter.server.connection import prefect_server, warm_up
from ragmeter.store.store import Store


def launch(profile: Path, options: Options, *, resume: bool = False) -> Outcome:
    with telling_of_failure(profile, options):
        _get_ready(profile, options, resume)
        from ragmeter.flows.evaluation import evaluate

        with prefect_server():
            return evaluate(str(profile.resolve()), options, resume)


def _get_ready(profile: Path, options: Options, resume: bool) -> None:
    """The flow plans the run again, so this copy of a large golden set must not outlive the checks."""
    store = Store()
    plan, resumed = plan_from_profile(profile, options, store, resume=resume)
    if resumed and resumed.status == "completed":
        return
    check_run(plan, store, resumed)
    require_cluster(plan.profile)
    warm_up()
    if plan.profile.runner == "local":  # loads local models, which the flow then finds loaded
        judge = open_local_judge(configure(plan, store.home, ""), Cache(store.home / CACHE_FILE), 0)
        asyncio.run(judge.aclose())
