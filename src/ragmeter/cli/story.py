"""Prints a row's story, and the rows that most need a look."""

from collections.abc import Sequence

from rich.padding import Padding
from rich.text import Text

from ragmeter.cli.output import console, print_table, say
from ragmeter.cli.summary import print_run_json
from ragmeter.metrics.diagnosis import CAUSES
from ragmeter.models.runs import Run
from ragmeter.report.rows import Claim, Earlier, Story, Storyteller, rows_of_question, worst_rows
from ragmeter.report.wording import cause_sentence, lead_metric
from ragmeter.store.comparisons import stored_comparison
from ragmeter.store.runs import find_run
from ragmeter.store.store import Store
from ragmeter.utils.formatting import figure
from ragmeter.utils.text import printable, shorten

_WORST_SHOWN = 5
_VERDICTS = {
    "supported": ("supported by", "green"),
    "contradicted": ("contradicted by", "red"),
    "absent": ("absent from", "yellow"),
}
_STATUS_STYLES = {"passed": "bold green", "flawed": "bold yellow", "failed": "bold red", "unmeasured": "bold"}


def print_worst_rows(run: Run) -> None:
    with Store().reading() as db:
        worst = worst_rows(db, run, _WORST_SHOWN)
    if worst:
        say()
        cells = ((row.id, figure(row.value), row.diagnosis, shorten(row.question, 80)) for row in worst)
        print_table(("Worst rows", lead_metric(run) or "", "Diagnosis", "Question"), cells, numeric=(1,))
        say(f"`ragmeter show {run.run_id} --row ID` tells a row's story.")


def show_row(name: str, case_id: str, *, as_json: bool) -> None:
    """Every repeat of one question."""
    with Store().reading() as db:
        run = find_run(db, name)
        rows = rows_of_question(db, run, case_id)
        teller = Storyteller(db, run, stored_comparison(db, run.run_id))
    if as_json:
        print_run_json(run, rows)
        return
    for place, row in enumerate(rows):
        if place:
            say()
        story = teller.tell(row)
        names = [story.id, f"repeat {story.repeat + 1}" if len(rows) > 1 else None, story.category]
        say(f"Row {', '.join(filter(None, names))}: {story.status}", _STATUS_STYLES[story.status])
        _print_story(story)


def _print_story(story: Story) -> None:
    say(f"{story.cause}: {cause_sentence(story.cause)} {CAUSES[story.cause].remedy}".strip())
    for remark in story.remarks:
        say(remark)
    _section("Conversation so far", *(f"{turn.role}: {turn.content}" for turn in story.history))
    _section("Question", story.question)
    _section("Searched for", story.rephrase)
    _section("Answer", _said(story))
    if story.baseline:
        _section(f"The baseline's answer ({story.baseline.cause})", _said(story.baseline))
    _section("Reference" if len(story.references) == 1 else "References: any one counts", *story.references)
    _print_claims("The answer's claims", story.claims)
    _print_claims("The reference's claims that were missed", story.missed)
    if story.chunks:
        _heading("Retrieved chunks, by rank")
    for chunk in story.chunks:
        marks = f"({', '.join(chunk.marks)})" if chunk.marks else None
        _indented(" ".join(filter(None, (f"{chunk.rank}.", chunk.id, marks))), 2, "cyan")
        if chunk.text:
            _indented(chunk.text, 5)
    _print_arithmetic(story)
    _section("Trace", story.trace_url)


def _said(answer: Story | Earlier) -> str:
    return answer.response if answer.error is None else f"The system failed: {answer.error}"


def _print_claims(title: str, claims: Sequence[Claim]) -> None:
    if claims:
        _heading(title)
    for claim in claims:
        _indented(claim.text, 2)
        for ruling in claim.rulings:
            words, style = _VERDICTS[ruling.verdict]
            chunks = f" ({', '.join(map(str, ruling.chunks))})" if ruling.chunks else ""
            _indented(f"{words} {ruling.against}{chunks}. {ruling.reason}".strip(), 4, style)


def _print_arithmetic(story: Story) -> None:
    _heading("The arithmetic")
    rows = [
        [
            score.metric,
            score.status.replace("_", " ") if score.value is None else figure(score.value),
            *([figure(story.baseline.scores.get(score.metric))] if story.baseline else []),
            score.reason,
        ]
        for score in story.scores
    ]
    columns = ["Metric", "Score", *(["Baseline"] if story.baseline else []), "Why"]
    print_table(columns, rows, numeric=range(1, len(columns) - 1))


def _section(title: str, *texts: str | None) -> None:
    if any(texts):
        _heading(title)
    for text in filter(None, texts):
        _indented(text, 2)


def _heading(title: str) -> None:
    say()
    say(title, "bold")


def _indented(text: str, indent: int, style: str = "") -> None:
    if console().is_terminal:
        console().print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False))
    else:
        say("\n".join(" " * indent + line for line in text.split("\n")))  # unwrapped, so that a log can be searched
