"""What follows a monitored run: the canary, the look for drift, and their record."""

import secrets
from contextlib import closing

from ragmeter.drift.detection import drift_in_store
from ragmeter.errors import RagmeterError
from ragmeter.evaluation.clients import CACHE_FILE
from ragmeter.evaluation.runs import Session
from ragmeter.judge.budget import Budget
from ragmeter.judge.cache import Cache
from ragmeter.judge.canary import current_epoch, run_canary
from ragmeter.judge.client import bare_judges
from ragmeter.judge.interface import listening
from ragmeter.models.drift import CanaryResult, DriftReport
from ragmeter.models.rows import Call
from ragmeter.store.drift import drift_changes
from ragmeter.store.spool import Change

_CACHE_ID = "cache-id"


def check_judge(session: Session) -> str | None:
    """Runs the canary for a completed run. If that cannot be done, the run stands, and this says why."""
    result, problem = None, None
    calls: list[Call] = []
    try:
        with listening(lambda call: calls.append(call.model_copy(update={"primitive": "canary"}))):
            result = session.loop.run(_canary(session))
    except RagmeterError as error:
        problem = f"The judge canary could not run. {error}"
    session.add_usage(calls)
    key = {"run_id": session.run.run_id}
    record = key | {"cache_id": _cache_id(session), "canary": result.model_dump() if result else None}
    session.store.write([Change("monitoring", [record], key)])
    return problem


async def _canary(session: Session) -> CanaryResult | None:
    profile, rows, home = session.plan.profile, session.rows, session.store.home
    if not (profile.drift.canary and any(row.verdicts for row in rows)):
        return None
    spent = sum(call.cost or 0 for row in rows for call in row.calls)
    judge = bare_judges(profile.judge, budget=Budget(getattr(profile.judge, "max_cost", None), spent))[0]
    try:
        return await run_canary(judge, current_epoch(home, profile.judge), rows, profile.drift.canary, home)
    finally:
        await judge.aclose()


def _cache_id(session: Session) -> str | None:
    """A cache freezes an LLM's noise, so a new one moves the level. The embedded judge has no noise to freeze."""
    if session.plan.profile.judge.kind == "embedded":
        return None
    with closing(Cache(session.store.home / CACHE_FILE)) as cache:
        if (known := cache.get(_CACHE_ID)) is None:
            cache.put(_CACHE_ID, known := secrets.token_hex(6).encode())
        return known.decode()


def watch(session: Session) -> DriftReport:
    """Tests the series that ends with this run, and stores what was found."""
    report = drift_in_store(session.store, session.plan.profile)
    session.store.write(drift_changes(session.run.run_id, report))
    session.store.load()
    return report
