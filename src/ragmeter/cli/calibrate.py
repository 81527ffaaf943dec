"""The commands that measure the judge: label and calibrate."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from ragmeter.cli.options import AsJson, ByModel, Columns, Metrics, RunName, Sheet, names, reading
from ragmeter.cli.output import console, print_json, say, showing_progress, warn
from ragmeter.cli.summary import print_blocks
from ragmeter.errors import InputError
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run
from ragmeter.utils.text import count, printable

if TYPE_CHECKING:
    from ragmeter.models.calibration import Labeller, Mark
    from ragmeter.store.store import Store


_MARKS: dict[str, "Mark"] = {"yes": "pass", "no": "fail", "skip": "skip"}
_WIDEST = 110  # longer lines are hard to follow


def label(
    name: RunName,
    metric: Annotated[str | None, typer.Option(help="What to label. By default faithfulness, if scored.")] = None,
    size: Annotated[int, typer.Option(min=1, help="Rows in the sample. Raise it later to label more.")] = 50,
    out: Annotated[Path | None, typer.Option(help="Write the sample to a .csv or .xlsx sheet to fill in.")] = None,
    read: Annotated[Path | None, typer.Option(help="Read the verdicts from a filled sheet.")] = None,
    by_model: ByModel = False,
    as_json: AsJson = False,
) -> None:
    """Give your own verdicts on a random sample of a run, without seeing the judge's."""
    from ragmeter.calibration.labels import choose_metric, draw, read_sheet, require_judged, write_sheet
    from ragmeter.store.calibration import label_change, read_labels
    from ragmeter.store.rows import read_rows
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store

    if out and read:
        raise InputError("--out writes a sheet and --read reads one. Give one of them.")
    store = Store()
    with store.reading() as db:
        run = find_run(db, name)
        require_judged(run)
        rows, labels = read_rows(db, run.run_id), read_labels(db, run.run_id)
    metric = choose_metric(run, metric)
    labeller: Labeller = "model" if by_model else "person"
    sample, marks = draw(run.run_id, rows, metric)[:size], labels.get((metric, labeller), {})
    if out:
        write_sheet(out, run, sample, metric, labeller, marks)
        if as_json:
            print_json({"run_id": run.run_id, "metric": metric, "out": str(out), "rows": len(sample)})
        else:
            say(f"Wrote {count(len(sample), 'row')} to {out}. Fill in `verdict` from the top, with yes, no or skip.")
            say(f"Then run: ragmeter label {run.run_id} --read {out}")
        return
    if read:
        filled, notes = read_sheet(read, run, rows, by_model=by_model)
        store.write([label_change(run.run_id, *whose, given) for whose, given in filled.items()])
        for note in notes:
            warn(note)
    else:
        _ask_for_labels(store, run, sample, metric, labeller, marks, stderr=as_json)
    _print_labels(store, run, as_json)


def _ask_for_labels(
    store: "Store",
    run: Run,
    sample: Sequence[Row],
    metric: str,
    labeller: "Labeller",
    marks: Mapping[int, "Mark"],
    *,
    stderr: bool,
) -> None:
    from ragmeter.calibration.labels import label_prompts, shown
    from ragmeter.store.calibration import label_change

    screen, ask = console(stderr=stderr), label_prompts(run)[metric]
    done = [row for row in sample if row.position in marks]
    waiting = [row for row in sample if row.position not in marks]
    if not waiting:
        screen.print(f"All {len(sample)} rows have a verdict. --size draws more, and a sheet from --out changes them.")
        return
    undone = False
    while True:
        if waiting:
            screen.print()
            screen.rule(Text(f"{len(done) + 1} of {len(sample)}: {metric}", "bold"), align="left")
            _show(screen, shown(waiting[0], metric, ask))
            place = (
                f"Back at {len(done) + 1}, whose verdict is undone" if undone else f"{len(done) + 1} of {len(sample)}"
            )
            screen.print(Text(f"\n{place}. {printable(ask.words)}", "bold"))
            reply = _reply(screen, [*_MARKS, *["undo"] * bool(done), "quit"])
        else:
            screen.print(Text("\nThat was the last.", "bold"))
            reply = _reply(screen, ["undo", "quit"])
        undone = reply == "undo"
        if reply == "quit":
            break
        if reply in _MARKS:
            store.write([label_change(run.run_id, metric, labeller, {waiting[0].position: _MARKS[reply]})])
            done.append(waiting.pop(0))
        else:
            store.write([label_change(run.run_id, metric, labeller, {done[-1].position: None})])
            waiting.insert(0, done.pop())
    screen.print(f"\n{len(waiting)} to go. The same command goes on from here." if waiting else "")


def _show(screen: Console, texts: Mapping[str, str]) -> None:
    # Chunks come first, so that question and answer are still on the screen at the prompt.
    for heading in sorted(texts, key=lambda heading: not heading.startswith("chunk")):
        screen.print(Text(heading.capitalize(), "dim" if heading.startswith("chunk") else "bold cyan"))
        # Behind a rule, no text can pass for a heading or for the prompt.
        for line in Text(printable(texts[heading].strip()) or "(empty)").wrap(screen, min(screen.width, _WIDEST) - 2):
            line.rstrip()
            screen.print(Text.assemble(("│ ", "dim"), line))


def _reply(screen: Console, words: Sequence[str]) -> str:
    replies = {form: word for word in words for form in (word, word[0])}
    while True:
        screen.print(", ".join(f"[{word[0]}]{word[1:]}" for word in words), end=": ")
        try:
            line = sys.stdin.readline()
        except (KeyboardInterrupt, UnicodeDecodeError):
            line = ""
        if not line:
            return "quit"
        if (typed := line.strip().lower()) in replies:
            return replies[typed]


def _print_labels(store: "Store", run: Run, as_json: bool) -> None:
    from ragmeter.calibration.status import calibration_status
    from ragmeter.calibration.wording import corrected_sentences
    from ragmeter.store.calibration import read_labels

    with store.reading() as db:
        tallies = {whose: Counter(marks.values()) for whose, marks in read_labels(db, run.run_id).items()}
    rates = calibration_status(store, run).corrected_pass_rates
    if as_json:
        counts = [
            {"metric": metric, "labeller": labeller} | {mark: tally[mark] for mark in _MARKS.values()}
            for (metric, labeller), tally in tallies.items()
        ]
        print_json({"run_id": run.run_id, "labels": counts, "corrected_pass_rates": rates})
        return
    for (metric, labeller), tally in tallies.items():
        say(f"Saved on {metric}, by a {labeller}: {tally['pass']} yes, {tally['fail']} no, {tally['skip']} skipped.")
    for sentence in corrected_sentences(rates):
        say(sentence)
    say(f"Measure the judge with: ragmeter calibrate {run.run_id}" if tallies else "No label was given.")


if TYPE_CHECKING:
    from ragmeter.models.calibration import CalibrationReport


def calibrate(
    source: Annotated[str, typer.Argument(metavar="FILE|RUN", help="Recorded answers with labels, or a labelled run.")],
    profile: Annotated[
        list[Path] | None, typer.Option(help="The judge's profile. Give two to set them side by side.")
    ] = None,
    metrics: Metrics = None,
    noise: Annotated[
        bool, typer.Option("--noise", help="Also judge again past the cache, and count flips. Needs no labels.")
    ] = False,
    by_model: ByModel = False,
    column: Columns = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Measure the judge against labels. Exits 0 if it clears 80% agreement, 1 if it misses, 3 if more are needed."""
    from ragmeter.calibration.labels import load_labelled_set
    from ragmeter.config.profile import Profile, amend, load_profile
    from ragmeter.evaluation.calibrate import calibrate_judges
    from ragmeter.store.store import Store

    store, profiles = Store(), [load_profile(path) for path in profile or ()]
    settings = amend(profiles[0] if profiles else Profile(), reading=reading(column, sheet))
    data = load_labelled_set(source, store, settings.reading, by_model=by_model)
    with showing_progress():
        report = calibrate_judges(data, profiles, store, metrics=names(metrics), noise=noise)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    raise typer.Exit(report.exit_code)


def _print_report(report: "CalibrationReport") -> None:
    from ragmeter.calibration import wording

    for judge in report.judges:
        for title, blocks in wording.sections(judge):
            print_blocks(title, "bold", blocks)
            say()
        for note in judge.notes:
            say(f"Note: {note}\n", "yellow")
    colour = {"clears": "green", "misses": "red", None: ""}.get(report.standing, "yellow")
    print_blocks(wording.headline(report), f"bold {colour}", wording.summary_blocks(report))
