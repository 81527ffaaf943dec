"""Finds the run that `--resume` continues, and makes sure that it is still the same run."""

from ragmeter.errors import InputError
from ragmeter.profile import Profile
from ragmeter.run.journal import Journal
from ragmeter.run.plan import Plan
from ragmeter.run.records import Run
from ragmeter.settings import Endpoint
from ragmeter.store.runs import list_runs
from ragmeter.store.store import Store

# Keys and limits are what one mends before resuming, and they change no answer.
_FREE_TO_CHANGE = Endpoint.model_fields.keys() - {"headers"}


def unfinished_run(store: Store, profile: Profile, label: str | None) -> Run:
    with store.reading() as db:
        runs = list_runs(db, profile=profile.name)
    for run in runs:
        if run.kind == "run" and run.status in ("stopped", "interrupted") and label in (None, run.label):
            return run
    which = f"`{profile.name}`" + (f" with the label `{label}`" if label else "")
    raise InputError(f"There is no stopped or interrupted run of {which} in {store.home}. Run without --resume.")


def refuse_if_changed(run: Run, plan: Plan, journal: Journal) -> None:
    """The judge may change, since every row is judged again, from the cache where it can be. Answers are kept."""
    if not journal.answers:
        return
    before, now = run.provenance.profile, plan.profile.model_dump(mode="json")
    changed = [
        what
        for what, same in (
            ("golden set", run.provenance.dataset_hash == plan.dataset.hash),
            ("number of repeats", before.get("repeats") == now["repeats"]),
            ("[sut] section", _system(before.get("sut")) == _system(now["sut"])),
            ("[index.facts] section", _facts(before.get("index")) == _facts(now["index"])),
        )
        if not same
    ]
    if changed:
        raise InputError(
            f"The {changed[0]} has changed since run {run.run_id} started, so its answers would not fit the rest. "
            "Put it back, or run without --resume."
        )


def _facts(index: object) -> object:
    """They fill the system's placeholders, and the run is recorded as a measure of the index that they describe."""
    return index.get("facts") if isinstance(index, dict) else None


def _system(settings: object) -> dict[str, object]:
    return {key: settings[key] for key in settings.keys() - _FREE_TO_CHANGE} if isinstance(settings, dict) else {}
