"""How an evaluation ended, and what that means for the exit code."""

from ragmeter.compare.records import Comparison
from ragmeter.drift.records import DriftReport
from ragmeter.errors import Exit
from ragmeter.records import Record
from ragmeter.run.records import Run


class Outcome(Record):
    run: Run
    comparison: Comparison | None = None
    drift: DriftReport | None = None
    report: str | None = None  # the HTML file's path
    notices: tuple[str, ...] = ()  # about delivery, not about scores: results that wait in the spool, and the like

    @property
    def exit_code(self) -> Exit:
        summary = self.run.summary
        if summary is None or not summary.covered:
            return Exit.COULD_NOT_MEASURE
        if self.drift and self.drift.exit_code:
            return self.drift.exit_code
        return self.thresholds_exit_code

    @property
    def thresholds_exit_code(self) -> Exit:
        outcomes = self.run.summary.thresholds if self.run.summary else {}
        if "missed" in outcomes:
            return Exit.QUALITY_FAILED
        return Exit.COULD_NOT_MEASURE if "error" in outcomes else Exit.FINE

    @property
    def gate_exit_code(self) -> Exit:
        """By the verdict, unless not one row was measured: then a service is down, and the change is not at fault."""
        measured = self.run.summary and self.run.summary.coverage
        return self.comparison.exit_code if self.comparison and measured else Exit.COULD_NOT_MEASURE
