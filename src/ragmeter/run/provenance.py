"""Records what produced a run."""

import subprocess
from collections.abc import Mapping
from importlib.metadata import version

from pydantic import JsonValue

from ragmeter.metrics.overall import OVERALL, OVERALL_VERSION
from ragmeter.run.plan import Plan
from ragmeter.run.records import MetricVersion, Provenance
from ragmeter.settings import Endpoint

_KEYS_AND_LIMITS = Endpoint.model_fields.keys() - {"headers"}


def describe(
    plan: Plan, judge: dict[str, JsonValue], index: dict[str, JsonValue], flow_run_id: str | None
) -> Provenance:
    metrics = {
        metric.name: MetricVersion(version=metric.version, lower_is_better=metric.lower_is_better)
        for metric in plan.metrics
    }
    return Provenance(
        ragmeter_version=version("ragmeter"),
        dataset=plan.dataset.name,
        dataset_hash=plan.dataset.hash,
        metrics={OVERALL: MetricVersion(version=OVERALL_VERSION)} | metrics,
        options=plan.options,
        git_commit=_git_commit(),
        profile=plan.profile.model_dump(mode="json"),
        judge=judge,
        formulas=plan.profile.scoring.formulas(),
        index=index,
        flow_run_id=flow_run_id,
    )


def shaping_answers(sut: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """The `[sut]` settings that can change an answer."""
    return {key: value for key, value in sut.items() if key not in _KEYS_AND_LIMITS}


def _git_commit() -> str | None:
    """The commit of the working directory, which in CI is that of the system under test."""
    try:
        found = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return found.stdout.strip() if found.returncode == 0 else None
