"""The comparison flow."""

from pathlib import Path

from prefect import flow

from ragmeter.compare.records import Comparison
from ragmeter.compare.systems import plan_systems
from ragmeter.flows.evaluation import evaluate
from ragmeter.run.records import Options
from ragmeter.store.store import Store
from ragmeter.tasks.decide import compare_systems


@flow(name="ragmeter-compare", persist_result=False)
def compare_profiles(profiles: list[str], options: Options, rule: dict[str, str]) -> list[Comparison]:
    """Runs several systems on one golden set, and compares each with the first."""
    options = plan_systems([Path(profile) for profile in profiles], options, rule, Store())
    # One after another, so that the judge's limits hold and no system is timed under another's load.
    runs = [evaluate(profile, options).run for profile in profiles]
    return compare_systems([run.run_id for run in runs], profiles[0], rule)
