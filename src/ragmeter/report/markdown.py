"""Markdown for Prefect's artifacts and for pull requests."""

import re
from collections.abc import Iterable, Sequence

from ragmeter.report import wording
from ragmeter.run.records import Run
from ragmeter.text import printable

# An underscore inside a word is plain text, and metric names stay readable with it.
_MARKUP = re.compile(r"[\\`*\[\]<>|~#&!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
# A backslash does not keep GitHub from making links and mentions, but a word joiner does.
_SELF_LINKING = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?<=@)(?=\w)", re.IGNORECASE)


def escape(text: str) -> str:
    """Text on one line that stays text."""
    line = _SELF_LINKING.sub("\u2060", " ".join(printable(text).split()))
    return _MARKUP.sub(lambda found: "\\" + found.group(), line)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[escape(cell) for cell in row] for row in (columns, *rows)]
    lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def summary_markdown(run: Run) -> str:
    title = f"## {escape(run.profile)}: run {run.run_id}" + (f" ({escape(run.label)})" if run.label else "")
    if (summary := run.summary) is None:
        return f"{title}\n\nThe run is {run.status}."
    sentences = [
        wording.diagnosis_sentence(summary),
        wording.latency_sentence(summary),
        wording.usage_sentence(summary),
        *summary.notes,
    ]
    blocks = [
        title,
        escape(wording.coverage_sentence(summary)),
        table(wording.METRIC_COLUMNS, (wording.metric_cells(*metric) for metric in summary.metrics.items())),
        table(("Diagnosis", "Rows"), ((cause, f"{rows:,}") for cause, rows in summary.diagnosis.items())),
        *(escape(sentence) for sentence in sentences if sentence),
    ]
    return "\n\n".join(blocks)
