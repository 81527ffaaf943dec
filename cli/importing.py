"""The import command."""

from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import AsJson, Columns, Label, OptionalProfileFile, Scale, Sheet, reading
from ragmeter.cli.output import print_json, say, warn
from ragmeter.errors import InputError
from ragmeter.text import count


def import_(
    file: Annotated[Path, typer.Argument(help="Scores by question, or a series with one line of means for each run.")],
    profile: OptionalProfileFile = None,
    label: Label = None,
    series: Annotated[bool, typer.Option("--series", help="Read it as a series, though it has an id column.")] = False,
    monitor: Annotated[bool, typer.Option("--monitor", help="Add the results to the drift series.")] = False,
    same_judge: Annotated[
        bool, typer.Option("--same-judge", help="Vouch that the profile's judge and weights made these scores.")
    ] = False,
    scale: Scale = None,
    column: Columns = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Store past results, or a past series of means, under a profile's name."""
    from ragmeter.compare.sides import named_metrics
    from ragmeter.dataset.columns import find_layout
    from ragmeter.dataset.results import read_results
    from ragmeter.dataset.series import read_series, spans_days
    from ragmeter.dataset.table import read_table
    from ragmeter.profile import amend, load_profile
    from ragmeter.store.importing import Importer
    from ragmeter.store.store import Store

    if same_judge and not profile:
        raise InputError("--same-judge needs the judge's profile. Add --profile.")
    settings = amend(load_profile(profile), reading=reading(column, sheet))
    importer = Importer(Store(), settings, label, same_judge)
    table, named = read_table(file, settings.reading), named_metrics(settings)
    fields = find_layout(table, settings.reading, scored=True).fields
    if series or ("user_input" not in fields and ("id" not in fields or spans_days(table))):
        means = read_series(file, settings.reading, scale=scale, named=named)
        runs, notes = importer.series(means), means.notes
        done = f"Imported {count(len(runs), 'run')} into the drift series of {settings.name}."
        if known := len(means.points) - len(runs):
            done += f" Left out: {count(known, 'line')} whose run was made here. Only `run --monitor` adds those."
    else:
        results = read_results(file, settings.reading, scale=scale, named=named)
        written = file.stat().st_mtime if monitor else None
        runs, notes = [importer.results(results, monitored_as_of=written)], results.notes
        done = f"Imported {count(len(results.rows), 'row')} as run {runs[0].run_id}, with {', '.join(results.metrics)}."
    for note in notes:
        warn(note)
    if as_json:
        print_json({"run_id": runs[-1].run_id if runs else None, "run_ids": [run.run_id for run in runs]})
    else:
        say(done)
