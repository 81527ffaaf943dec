"""Finds the run that `--resume` continues, and makes sure that it is still the same run."""

from pathlib import Path

from ragmeter.config.profile import Profile, load_profile
from ragmeter.errors import InputError
from ragmeter.evaluation.plan import Plan, plan_run
from ragmeter.models.runs import Options, Run
from ragmeter.store.runs import list_runs
from ragmeter.store.store import Store
from ragmeter.store.unfinished import Journal, Workspace
from ragmeter.sut.settings import shaping_answers


def unfinished_run(store: Store, profile: Profile, label: str | None) -> Run:
    with store.reading() as db:
        runs = [run for run in list_runs(db, profile=profile.name) if run.kind == "run"]
    # Its folder is still there if it was cut short after it was stored. An older run's alarms would be out of date.
    latest = next((run for run in runs if run.status == "completed"), None)
    cut_short = latest if latest and Workspace(store.home, latest.run_id).is_abandoned() else None
    for run in runs:
        if (run is cut_short or run.status in ("stopped", "interrupted")) and label in (None, run.label):
            return run
    which = f"`{profile.name}`" + (f" with the label `{label}`" if label else "")
    raise InputError(f"There is no stopped or interrupted run of {which} in {store.home}. Run without --resume.")


def refuse_if_changed(run: Run, plan: Plan, journal: Journal) -> None:
    """The judge may change, since every row is judged again, from the cache where it can be. Answers are kept."""
    if not journal.answers:
        return
    before, now = run.provenance, plan.profile.model_dump(mode="json")
    changed = [
        what
        for what, same in (
            ("golden set", before.dataset_hash == plan.dataset.hash),
            ("number of repeats", before.profile.get("repeats") == now["repeats"]),
            ("[sut] section", shaping_answers(before.section("sut")) == shaping_answers(now["sut"] or {})),
            # They fill the system's placeholders, and say which index the run measures.
            ("[index.facts] section", before.section("index", "facts") == now["index"]["facts"]),
        )
        if not same
    ]
    if changed:
        raise InputError(
            f"The {changed[0]} has changed since run {run.run_id} started, so its answers would not fit the rest. "
            "Put it back, or run without --resume."
        )


def plan_from_profile(
    path: Path, options: Options, store: Store, *, resume: bool, dry_run: bool = False
) -> tuple[Plan, Run | None]:
    profile = load_profile(path)
    if profile.langfuse and not dry_run:
        profile.langfuse.credentials()  # Langfuse itself may be down: traces then wait
    if not resume:
        return plan_run(profile, options), None
    run = unfinished_run(store, profile, options.label)
    kept = run.provenance.options
    for name in ("metrics", "sample", "monitor", "index_version"):
        if getattr(options, name) not in (getattr(kept, name), Options.model_fields[name].default):
            flag = "--" + name.replace("_", "-")
            raise InputError(f"Run {run.run_id} did not start with this {flag}. Drop that, or run without --resume.")
    return plan_run(profile, kept.model_copy(update={"dataset": options.dataset or kept.dataset})), run
