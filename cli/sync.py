"""`ragmeter sync`: sends what Langfuse has not had."""

from typing import Annotated

import typer

from ragmeter.cli.options import AsJson, ProfileFile
from ragmeter.cli.output import print_json, say, warn
from ragmeter.errors import Exit, InputError
from ragmeter.text import count

OneRun = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="Send this run, even if it predates [langfuse] or went elsewhere."),
]


def sync(profile: ProfileFile, run: OneRun = None, as_json: AsJson = False) -> None:
    """Send the traces and scores that Langfuse has not had. Exits 4 if some are still pending."""
    from ragmeter.profile import load_profile
    from ragmeter.store.deliveries import undelivered_runs
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store
    from ragmeter.tracing.after_run import notices

    settings, store = load_profile(profile), Store()
    if settings.langfuse is None:
        raise InputError(f"{profile} has no [langfuse] section, so there is nowhere to send. Add one with `base_url`.")
    from ragmeter.tracing.delivery import Courier

    courier = Courier(store, settings.langfuse)
    with store.reading() as db:
        runs = [find_run(db, run, profile=settings.name)] if run else undelivered_runs(db, settings.name)
    for each in runs:
        if each.kind == "import" or each.status != "completed":
            why = "was imported" if each.kind == "import" else f"is {each.status}"
            raise InputError(f"Run {each.run_id} {why}, so it has no traces. Choose a completed run or scoring.")
    if runs:
        say(f"Sending {count(len(runs), 'run')} to {settings.langfuse.base_url}.", stderr=True)
    deliveries = courier.deliver(runs, retry_refused=bool(run))
    if deliveries:
        store.load()
    pending = not all(each.finished for each in deliveries)
    if as_json:
        print_json({"pending": pending, "runs": deliveries})
    elif not pending:
        say(f"Nothing of `{settings.name}` is pending for Langfuse.")
    for notice in notices(deliveries):
        warn(notice)
    raise typer.Exit(Exit.COULD_NOT_MEASURE if pending else Exit.FINE)
