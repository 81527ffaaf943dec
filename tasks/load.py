"""Loads and checks what a run needs."""

from functools import partial
from pathlib import Path

from prefect.runtime import flow_run

from ragmeter.evaluation.clients import require_cluster
from ragmeter.evaluation.resume import plan_from_profile
from ragmeter.evaluation.runs import Session
from ragmeter.models.runs import Options
from ragmeter.store.store import Store
from ragmeter.tasks.handles import RunHandle, register, stage


@stage("load")
def load(profile: str, options: Options, resume: bool) -> RunHandle:
    store = Store()
    plan, resumed = plan_from_profile(Path(profile), options, store, resume=resume)
    require_cluster(plan.profile)
    make_panel = None
    if plan.profile.runner == "dask":
        from ragmeter.tasks.dask_judge import DaskJudgeClient

        make_panel = partial(DaskJudgeClient, plan)
    return register(Session(plan, store, resumed=resumed, flow_run_id=flow_run.id, make_panel=make_panel))
