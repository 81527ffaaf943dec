"""Prints comparisons, drift reports and other blocks of sentences and tables."""

from collections.abc import Iterable

from ragmeter.cli.output import print_table, say
from ragmeter.compare.records import Comparison
from ragmeter.compare.wording import comparison_blocks, headline
from ragmeter.drift.records import DriftReport
from ragmeter.drift.wording import drift_blocks
from ragmeter.errors import Exit
from ragmeter.report.blocks import Block

_STYLES = {Exit.FINE: "bold green", Exit.QUALITY_FAILED: "bold red"}


def print_comparison(comparison: Comparison) -> None:
    _print(headline(comparison), comparison.exit_code, comparison_blocks(comparison))


def print_drift(report: DriftReport) -> None:
    _print(report.message, report.exit_code, drift_blocks(report))


def print_decisions(comparison: Comparison | None, drift: DriftReport | None) -> None:
    """What follows a run's summary. The comparison was not asked for, so it gets two lines."""
    if comparison:
        say()
        base = comparison.base.run_id or comparison.base.name
        details = f"`ragmeter compare {base} {comparison.candidate.run_id}` has the details."
        _print(f"Against the baseline: {comparison.verdict}. {comparison.reason}", comparison.exit_code, [details])
    if drift:
        say()
        print_drift(drift)


def _print(title: str, code: Exit, blocks: Iterable[Block]) -> None:
    print_blocks(title, _STYLES.get(code, "bold yellow"), blocks)


def print_blocks(title: str, style: str, blocks: Iterable[Block]) -> None:
    say(title, style)
    after_table = False
    for block in blocks:
        if after_table or not isinstance(block, str):
            say()
        if isinstance(block, str):
            say(block)
        else:
            print_table(block.columns, block.rows, numeric=block.numeric)
        after_table = not isinstance(block, str)
