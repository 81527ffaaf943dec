"""Asks for verdicts in the terminal, a row at a time."""

import sys
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from ragmeter.calibration.labels import asks, shown
from ragmeter.cli.output import console
from ragmeter.models.calibration import Labeller, Mark
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run
from ragmeter.store.calibration import label_change
from ragmeter.store.store import Store
from ragmeter.utils.text import printable

_MARKS: dict[str, Mark] = {"yes": "pass", "no": "fail", "skip": "skip"}
_WIDEST = 110  # longer lines are hard to follow


def ask_for_labels(
    store: Store,
    run: Run,
    sample: Sequence[Row],
    metric: str,
    labeller: Labeller,
    earlier: Mapping[int, Mark],
    *,
    stderr: bool,
) -> None:
    screen, ask = console(stderr=stderr), asks(run)[metric]
    done = [row for row in sample if row.position in earlier]
    waiting = [row for row in sample if row.position not in earlier]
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
