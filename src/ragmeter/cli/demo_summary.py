"""Prints the demo's two runs side by side."""

from dataclasses import dataclass

from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from ragmeter.cli.output import console, print_json, print_table, say
from ragmeter.cli.summary import print_report_path
from ragmeter.demo.faults import Fault
from ragmeter.metrics.diagnosis import CAUSES, leading_cause
from ragmeter.models.comparisons import Comparison
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run, Summary
from ragmeter.report import wording
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store
from ragmeter.utils.text import printable, shorten

_BAR = 7  # the table then fits 80 columns
_VERDICT_STYLES = {"ship": "bold green", "shelve": "bold red", "inconclusive": "bold yellow"}


@dataclass(frozen=True)
class _Result:
    run: Run
    summary: Summary
    rows: list[Row]


def print_demo(
    fault: Fault, healthy_run: Run, broken_run: Run, comparison: Comparison, report: str | None, *, as_json: bool
) -> None:
    with Store().reading() as db:
        healthy, broken = (
            _Result(run, run.summary, read_rows(db, run.run_id)) for run in (healthy_run, broken_run) if run.summary
        )
    if as_json:
        cause = leading_cause(broken.summary.diagnosis)
        runs = {
            name: result.run.fields() | {"rows": [row.fields() for row in result.rows]}
            for name, result in (("healthy", healthy), ("broken", broken))
        }
        found = {"cause": cause and cause.name, "stage": cause and cause.stage}
        print_json({"fault": fault, **found, **runs, "comparison": comparison, "report": report})
        return
    _heading("What was broken")
    say(f"The {fault}: {fault.description}. The evaluation was not told.")
    _print_scores(comparison)
    _print_diagnosis(healthy.summary, broken.summary)
    _print_example(comparison, healthy, broken)
    _heading("Should the change ship?")
    say(f"{comparison.verdict.capitalize()}. {comparison.reason}", _VERDICT_STYLES[comparison.verdict])
    print_report_path(report)
    _print_next_steps(fault, healthy.run, broken.run)


def _heading(text: str) -> None:
    say()
    screen = console()
    screen.print(Rule(Text(text, "bold"), align="left", style="dim"), width=min(screen.width, 80))


def _print_scores(comparison: Comparison) -> None:
    _heading("Scores, from 0 to 1")
    rows = [
        (
            name,
            _bar(metric.base),
            _bar(metric.candidate),
            f"{metric.difference:+.2f}",
            f"{metric.ci[0]:+.2f} to {metric.ci[1]:+.2f}" if metric.ci else "",
            str(metric.n),
        )
        for name, metric in comparison.metrics.items()
        if metric.base is not None and metric.candidate is not None
    ]
    print_table(("Metric", "Healthy", "Broken", "Change", "95% interval", "n"), rows, numeric=(3, 5))


def _bar(mean: float) -> str:
    mark = "█" if console().encoding.startswith("utf") else "#"
    return f"{mean:.2f} {mark * round(mean * _BAR)}"


def _print_diagnosis(healthy: Summary, broken: Summary) -> None:
    _heading("Where is the fault?")
    rows = [
        (name, cause.stage or "", str(healthy.diagnosis.get(name, 0)), str(broken.diagnosis.get(name, 0)))
        for name, cause in CAUSES.items()
        if name in healthy.diagnosis or name in broken.diagnosis
    ]
    rows.sort(key=lambda row: (row[0] != "healthy", -int(row[3])))
    print_table(("Diagnosis", "Stage", "Healthy", "Broken"), rows, numeric=(2, 3))
    say()
    say(wording.diagnosis_sentence(broken), "bold")


def _print_example(comparison: Comparison, healthy: _Result, broken: _Result) -> None:
    if not comparison.worsened:
        return
    before, after = (
        next(row for row in result.rows if row.case.id == comparison.worsened[0].id) for result in (healthy, broken)
    )
    _heading("The question that fell furthest")
    for turn in after.case.history:
        say(turn.content, "dim")
    say(after.case.user_input, "bold")
    for name, row, style in (("Healthy", before, "green"), ("Broken", after, "red")):
        lines = Table.grid(padding=(0, 2))
        lines.add_column(style="dim", min_width=len("searched for"))
        searched = row.answer.rephrased_query
        for label, text in (
            ("searched for", searched if searched != row.case.user_input else None),
            ("read topics", ", ".join(dict.fromkeys(row.answer.retrieved_ids or ()))),
            ("answered", row.answer.response),
        ):
            if text:
                lines.add_row(label, Text(printable(shorten(text, 180))))
        say(name if row.diagnosis == "healthy" else f"{name} ({row.diagnosis})", style)
        console().print(Padding(lines, (0, 0, 0, 2), expand=False))


def _print_next_steps(fault: Fault, healthy: Run, broken: Run) -> None:
    _heading("Try next")
    other = Fault.REPHRASER if fault is Fault.GENERATOR else Fault.GENERATOR
    steps = {
        f"ragmeter show {broken.label}": "Look into the broken run",
        f"ragmeter compare {healthy.label} {broken.label}": "See the whole comparison",
        f"ragmeter demo --fault {other}": "Break another stage",
        "ragmeter init": "Start on your own system",
    }
    width = max(map(len, steps))
    for command, purpose in steps.items():
        console().print(Text.assemble((command.ljust(width), "cyan"), f"  {purpose}"))
    say()
    say("The questions are model-written, and the judge is a small local model: its verdicts are rough.", "dim")
