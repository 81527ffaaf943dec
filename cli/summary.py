"""Prints a run."""

from collections.abc import Sequence

from ragmeter.cli.output import print_json, print_table, say
from ragmeter.metrics.diagnosis import CAUSES
from ragmeter.records import Row
from ragmeter.report import wording
from ragmeter.report.glossary import lead_metric
from ragmeter.run.records import Run, Summary
from ragmeter.tracing.links import trace_url


def print_run_json(run: Run, rows: Sequence[Row], **more: object) -> None:
    from ragmeter.compare.stamps import stamp_field, stamps_of_run

    stamps = stamps_of_run(run.provenance)
    listed = [row.fields() | {"trace_url": trace_url(run, row)} | stamp_field(stamps, row) for row in rows]
    print_json(run.fields() | more | {"rows": listed})


def print_run(run: Run) -> None:
    names = ", ".join(name for name in (run.profile, run.label) if name)
    say(f"Run {run.run_id} ({names})", "bold")
    if (summary := run.summary) is None:
        say(f"The run is {run.status}, so it has no figures. {run.reason or ''}".strip())
        if run.status != "running" and run.kind == "run":
            say("Finish it with `ragmeter run --profile PROFILE --resume`.")
        return
    say(wording.coverage_sentence(summary), "" if summary.covered else "bold red")
    say()
    metrics = (wording.metric_cells(name, metric) for name, metric in summary.metrics.items())
    print_table(wording.METRIC_COLUMNS, metrics, numeric=(1, 3, 4, 5))
    _print_categories(summary, lead_metric(run))
    if summary.diagnosis:
        say()
        causes = ((cause, f"{rows:,}", CAUSES[cause].stage or "") for cause, rows in summary.diagnosis.items())
        print_table(("Diagnosis", "Rows", "Stage"), causes, numeric=(1,))
        say()
        say(wording.diagnosis_sentence(summary), "bold")
    for sentence in (wording.latency_sentence(summary), wording.usage_sentence(summary)):
        if sentence:
            say(sentence)
    for note in summary.notes:
        say(f"Note: {note}", "yellow")


def print_report_path(path: str | None) -> None:
    if path:
        say()
        say(f"The report is in {path}")


def _print_categories(summary: Summary, shown: str | None) -> None:
    if shown and len(summary.categories) > 1:
        say()
        rows = (wording.metric_cells(category, metrics[shown]) for category, metrics in summary.categories.items())
        print_table(("Category", shown, *wording.METRIC_COLUMNS[2:]), rows, numeric=(1, 3, 4, 5))
