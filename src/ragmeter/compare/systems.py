"""Checks that several profiles can be run on one golden set and then compared."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ragmeter.compare.baseline import require_gate_metrics
from ragmeter.compare.rejudging import planned_provenance
from ragmeter.compare.yardstick import mismatch
from ragmeter.errors import InputError
from ragmeter.profile import amend, load_profile
from ragmeter.run.plan import plan_run
from ragmeter.run.records import Options
from ragmeter.run.services import check_reachable, open_system
from ragmeter.store.store import Store


def plan_systems(profiles: Sequence[Path], options: Options, rule: dict[str, str], store: Store) -> Options:
    """The options for every run, with the first profile's golden set unless they name one. No question is asked."""
    if len(profiles) < 2:
        raise InputError("A comparison needs two profiles or more. Give the base first.")
    first = amend(load_profile(profiles[0]), gate=rule)
    options = options.model_copy(update={"dataset": options.dataset or (first.dataset and str(first.dataset))})
    plans = [plan_run(load_profile(path), options) for path in profiles]
    base = planned_provenance(plans[0], store)
    for path, plan in zip(profiles, plans, strict=True):
        if plan.profile.sut is None:
            raise InputError(f"{path} has no [sut] to ask. Score recorded answers with `score`, and compare the runs.")
        require_gate_metrics(replace(plan, profile=first))
        planned = planned_provenance(plan, store)
        if how := mismatch(base, planned, [name for name in planned.metrics if name in base.metrics]):
            raise InputError(f"{path} scores with {how} than {profiles[0]}. Let them differ only in [sut].")
    for plan in plans:
        check_reachable(plan, open_system(plan))
    return options
