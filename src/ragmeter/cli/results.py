"""The commands that read or bring in results: runs, show, export, sql, report, import and sync."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import (
    AsJson,
    Columns,
    Label,
    OptionalProfileFile,
    ProfileFile,
    RunName,
    Scale,
    Sheet,
    reading,
)
from ragmeter.cli.output import print_json, print_table, say, warn
from ragmeter.cli.summary import print_run, print_run_json
from ragmeter.errors import CannotMeasure, Exit, InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.models.runs import MetricSummary, Run
from ragmeter.report import wording
from ragmeter.utils.formatting import figure
from ragmeter.utils.text import count

_RUNS_ON_SCREEN = 30


def runs(
    every: Annotated[bool, typer.Option("--all", help=f"List all, not the last {_RUNS_ON_SCREEN}.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the stored runs, newest first."""
    from ragmeter.store.runs import list_runs
    from ragmeter.store.store import Store

    store = Store()
    with store.reading() as db:
        found = list_runs(db)
    if as_json:
        print_json({"runs": [_listed(run) for run in found]})
    elif not found:
        say(f"No run is stored in {store.home}. Start one with `ragmeter run`, or set RAGMETER_HOME.")
    else:
        shown = found if every else found[:_RUNS_ON_SCREEN]
        columns = ("Run", "Started", "Profile", "Label", "Index", "Status", "Overall", "Scored")
        print_table(columns, map(_cells, shown), numeric=(6, 7))
        if len(found) > len(shown):
            say(f"--all also lists {count(len(found) - len(shown), 'older run')}.")


def _listed(run: Run) -> dict[str, object]:
    metrics = run.summary.metrics if run.summary else {}
    return run.model_dump(mode="json", exclude={"provenance", "summary"}) | {"metrics": metrics}


def _cells(run: Run) -> list[str]:
    cells = [run.run_id, f"{run.started_at.astimezone():%Y-%m-%d %H:%M}", run.profile, run.label, run.index_version]
    if run.summary is None:
        return [cell or "" for cell in (*cells, run.status)]
    overall = run.summary.metrics.get(OVERALL, MetricSummary())
    status = run.status if run.summary.covered else "low coverage"
    scored = f"{overall.scored}/{run.summary.row_count}"
    return [cell or "" for cell in (*cells, status, figure(overall.mean), scored)]


def show(
    name: RunName,
    row: Annotated[str | None, typer.Option(metavar="ID", help="Tell the story of the question with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's figures, diagnosis and worst rows, or one row's story."""
    from ragmeter.calibration.status import judge_standing, with_standing
    from ragmeter.calibration.wording import corrected_sentences
    from ragmeter.cli.story import print_worst_rows, show_row
    from ragmeter.cli.summary import print_decisions
    from ragmeter.store.comparisons import stored_comparison
    from ragmeter.store.drift import stored_drift
    from ragmeter.store.rows import read_rows
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store

    if row is not None:
        show_row(name, row, as_json=as_json)
        return
    with Store().reading() as db:
        run = find_run(db, name)
        rows = read_rows(db, run.run_id) if as_json else []
        comparison, drift = stored_comparison(db, run.run_id), stored_drift(db, run.run_id)
    standing = judge_standing(Store(), run)
    run = with_standing(run, standing)
    if as_json:
        calibration = standing.model_dump(mode="json", exclude={"notes"})
        print_run_json(run, rows, comparison=comparison, drift=drift, **calibration)
    else:
        print_run(run)
        for sentence in corrected_sentences(standing.corrected_pass_rates):
            say(sentence, "bold")
        print_decisions(comparison, drift)
        print_worst_rows(run)


def export(
    name: RunName,
    out: Annotated[Path, typer.Option(help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file.")],
    means: Annotated[bool, typer.Option("--means", help="Append one line of means, for `drift --file`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a run's rows and scores to a file."""
    from ragmeter.dataset.writing import write_table
    from ragmeter.report.export import means_record, row_records
    from ragmeter.store.rows import read_rows
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store

    with Store().reading() as db:
        run = find_run(db, name)
        rows = [] if means else read_rows(db, run.run_id)
    if run.summary is None:
        stopped = "Finish it with `run --resume`." if run.kind == "run" else "Score the file again."
        cure = "Wait for it to end." if run.status == "running" else stopped
        raise InputError(f"Run {run.run_id} is {run.status}, so rows are missing. {cure}")
    if means and not run.summary.covered:
        raise CannotMeasure(f"{wording.coverage_sentence(run.summary)} Its means would mislead, so none were written.")
    if not means and not rows:
        raise InputError(f"Run {run.run_id} was imported as means, and has no rows. Export it with --means.")
    records = [means_record(run)] if means else list(row_records(run, rows))
    write_table(out, records, append=means)
    if as_json:
        print_json({"run_id": run.run_id, "out": str(out), "rows": len(records)})
    else:
        say(f"Wrote {count(len(records), 'row')} to {out}.")


def sql(query: Annotated[str, typer.Argument(help="A query on the results' views.")], as_json: AsJson = False) -> None:
    """Query the results with DuckDB's SQL. It cannot change them."""
    from ragmeter.store.database import run_query
    from ragmeter.store.store import Store

    with Store().reading(long=True) as db:
        columns, rows = run_query(db, query)
    if as_json:
        print_json({"columns": columns, "rows": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        print_table(columns, (["NULL" if cell is None else str(cell) for cell in row] for row in rows))


def report(
    name: RunName,
    out: Annotated[Path, typer.Option(help="The .html file to write.")],
    baseline: Annotated[
        str | None, typer.Option(help="A run or a result file to compare with. By default the run's last comparison.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report: one HTML file that opens offline."""
    # The suffix also keeps a slip of the hand from replacing a golden set or a profile.
    if out.suffix.lower() not in (".html", ".htm") or (out.exists() and not out.is_file()):
        raise InputError(f"{out} cannot take the report. Name a file that ends in .html.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {out}: {folder} is no folder that you may write in. Choose another place.")
    from ragmeter.report.data import read_report_data
    from ragmeter.report.findings import statements
    from ragmeter.report.page import write_report
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store

    store = Store()
    with store.reading() as db:
        run = find_run(db, name)
    dossier = read_report_data(store, run, baseline)
    write_report(store, dossier, out.resolve())
    if as_json:
        print_json({"run_id": run.run_id, "out": str(out)})
    else:
        verdict = statements(dossier)[0]
        say(f"{verdict.headline} {verdict.detail}")
        say(f"The report is in {out}.")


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
    from ragmeter.comparison.sides import named_metrics
    from ragmeter.config.profile import amend, load_profile
    from ragmeter.dataset.fields import find_layout
    from ragmeter.dataset.reading import read_table
    from ragmeter.dataset.results import read_results
    from ragmeter.dataset.series import read_series, spans_days
    from ragmeter.evaluation.importing import Importer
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


OneRun = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="Send this run, even if it predates [langfuse] or went elsewhere."),
]


def sync(profile: ProfileFile, run: OneRun = None, as_json: AsJson = False) -> None:
    """Send the traces and scores that Langfuse has not had. Exits 4 if some are still pending."""
    from ragmeter.config.profile import load_profile
    from ragmeter.store.deliveries import undelivered_runs
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store
    from ragmeter.tracing.export import notices

    settings, store = load_profile(profile), Store()
    if settings.langfuse is None:
        raise InputError(f"{profile} has no [langfuse] section, so there is nowhere to send. Add one with `base_url`.")
    from ragmeter.tracing.export import Exporter

    exporter = Exporter(store, settings.langfuse)
    with store.reading() as db:
        runs = [find_run(db, run, profile=settings.name)] if run else undelivered_runs(db, settings.name)
    for each in runs:
        if each.kind == "import" or each.status != "completed":
            why = "was imported" if each.kind == "import" else f"is {each.status}"
            raise InputError(f"Run {each.run_id} {why}, so it has no traces. Choose a completed run or scoring.")
    if runs:
        say(f"Sending {count(len(runs), 'run')} to {settings.langfuse.base_url}.", stderr=True)
    deliveries = exporter.deliver(runs, retry_refused=bool(run))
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
