"""Plans a run from a profile's path: a new one, or the rest of an unfinished one."""

from pathlib import Path

from ragmeter.errors import InputError
from ragmeter.profile import load_profile
from ragmeter.run.plan import Plan, plan_run
from ragmeter.run.records import Options, Run
from ragmeter.run.resume import unfinished_run
from ragmeter.store.store import Store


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
