"""Loads and checks what a run needs."""

from pathlib import Path

from prefect.runtime import flow_run

from ragmeter.run.records import Options
from ragmeter.run.session import Session
from ragmeter.run.start import plan_from_profile
from ragmeter.store.store import Store
from ragmeter.tasks.handles import RunHandle, register, stage


@stage("load")
def load(profile: str, options: Options, resume: bool) -> RunHandle:
    store = Store()
    plan, resumed = plan_from_profile(Path(profile), options, store, resume=resume)
    return register(Session(plan, store, resumed=resumed, flow_run_id=flow_run.id))
