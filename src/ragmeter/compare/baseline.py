"""Compares a run with its baseline, and finds out beforehand whether that will be possible."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ragmeter.compare.comparison import compare_many, only_primary
from ragmeter.compare.pairing import match_questions
from ragmeter.compare.records import Comparison
from ragmeter.compare.rejudging import planned_provenance, rejudge
from ragmeter.compare.settings import GateSettings
from ragmeter.compare.sides import Attempt, Side, load_side
from ragmeter.compare.stamps import require_same_stamps, stamps_of_run
from ragmeter.compare.stored import comparison_changes
from ragmeter.compare.yardstick import measured_otherwise, require_same_yardstick
from ragmeter.dataset.cases import Dataset
from ragmeter.errors import InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.profile import Profile
from ragmeter.run.plan import Plan, plan_run
from ragmeter.run.records import Options
from ragmeter.store.runs import pinned_baseline
from ragmeter.store.store import Store
from ragmeter.text import suggestion


def prepare_baseline(name: str, plan: Plan, store: Store, *, judge_again: bool = False) -> str:
    """Refuses, before any call, a baseline that this plan's run could not be compared with.

    Returns a name for `Options.baseline` that still means the same once the run is the latest.
    """
    base = load_side(name, store, plan.profile)
    planned = planned_provenance(plan, store)
    require_gate_metrics(plan)
    asked = Side("", (), frozenset(), tuple(Attempt(case, False, {}) for case, _ in plan.questions))
    if not match_questions(base, asked)[0]:
        raise InputError(f"The baseline {base.name} shares no question with {plan.dataset.name}. Choose another.")
    _require_a_primary(plan, base)
    if base.run and judge_again and measured_otherwise(base.run, planned):
        return rejudge(base.run, plan.profile, store, plan.options.metrics).run_id
    if base.run:
        require_same_yardstick(base.run, planned)
    if not base.measured_here:
        require_same_stamps(f"{base.name} and this run", base.stamps, stamps_of_run(planned))
    primary = plan.profile.gate.metric
    if primary not in (None, OVERALL, *base.metrics) or not planned.metrics.keys() & base.metrics:
        raise InputError(f"The baseline {base.name} has no scores for {primary or 'these metrics'}. Choose another.")
    return base.run.run_id if base.run else str(Path(name).absolute())


def _require_a_primary(plan: Plan, base: Side) -> None:
    parts = plan.profile.scoring.weights.parts()
    if plan.profile.gate.metric or any(metric.name in parts for metric in plan.metrics):
        return
    if shared := [metric for metric in plan.metrics if metric.name in base.metrics]:
        only_primary([metric.name for metric in shared], [metric.name for metric in shared if metric.lower_is_better])


def require_gate_metrics(plan: Plan) -> None:
    gate, scored = plan.profile.gate, [OVERALL, *(metric.name for metric in plan.metrics)]
    for name in (gate.metric or OVERALL, *(gate.guardrails or ()), *gate.floors):
        if name not in scored:
            raise InputError(f"[gate] names `{name}`, which this run does not score. {suggestion(name, scored)}")


def baseline_for(plan: Plan, store: Store) -> str | None:
    """The baseline that was asked for, or else the pinned one."""
    if plan.options.baseline:
        return plan.options.baseline
    with store.reading() as db:
        pinned = pinned_baseline(db, plan.profile.name)
    return pinned.run_id if pinned else None


def gate_settings(plan: Plan) -> GateSettings:
    return plan.profile.gate.model_copy(update={"policy": plan.options.policy or plan.profile.gate.policy})


def compare_and_store(sides: Sequence[Side], gate: GateSettings, profile: Profile, store: Store) -> list[Comparison]:
    """The first side is the base. Comparing files alone leaves no trace."""
    comparisons = compare_many(sides[0], sides[1:], gate, profile.scoring)
    if any(side.run for side in sides):
        store.write([change for comparison in comparisons for change in comparison_changes(comparison)])
        store.load()
    return comparisons


def judged_alike(sides: Sequence[Side], profile: Profile, store: Store) -> list[Side]:
    """Judges stored answers again, as the profile says, in each run that was measured otherwise."""

    def judged(side: Side) -> Side:
        if side.run is None:
            return side
        metrics = tuple(name for name in side.metrics if not profile.unknown_metric([name]))
        plan = plan_run(profile, Options(metrics=metrics), Dataset(side.name, (), (), {}, ()))
        if not measured_otherwise(side.run, planned_provenance(plan, store)):
            return side
        again = load_side(rejudge(side.run, profile, store, metrics).run_id, store)
        return replace(again, notes=(f"The answers of {side.name} were judged again, as run {again.name}.",))

    return [judged(side) for side in sides]
