"""The commands that read results: runs, show, export and sql."""

from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import AsJson, RunName
from ragmeter.cli.output import print_json, print_table, say
from ragmeter.cli.summary import print_run, print_run_json
from ragmeter.errors import CannotMeasure, InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.report import wording
from ragmeter.run.records import MetricSummary, Run
from ragmeter.text import count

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
    return [cell or "" for cell in (*cells, status, wording.figure(overall.mean), scored)]


def show(
    name: RunName,
    row: Annotated[str | None, typer.Option(metavar="ID", help="Tell the story of the question with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's figures, diagnosis and worst rows, or one row's story."""
    from ragmeter.calibration.standing import judge_standing, with_standing
    from ragmeter.calibration.wording import corrected_sentences
    from ragmeter.cli.blocks import print_decisions
    from ragmeter.cli.story import print_worst_rows, show_row
    from ragmeter.compare.stored import stored_comparison
    from ragmeter.drift.stored import stored_drift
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
    from ragmeter.report.flat import means_record, row_records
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
    from ragmeter.store.query import run_query
    from ragmeter.store.store import Store

    with Store().reading(long=True) as db:
        columns, rows = run_query(db, query)
    if as_json:
        print_json({"columns": columns, "rows": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        print_table(columns, (["NULL" if cell is None else str(cell) for cell in row] for row in rows))
