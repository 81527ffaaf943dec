"""How an evaluation ended, and what that means for the exit code."""

from ragmeter.errors import Exit
from ragmeter.records import Record
from ragmeter.run.records import Run


class Outcome(Record):
    run: Run
    notices: tuple[str, ...] = ()  # about delivery, not about scores: results that wait in the spool, and the like

    @property
    def exit_code(self) -> Exit:
        summary = self.run.summary
        if summary is None or not summary.covered:
            return Exit.COULD_NOT_MEASURE
        return Exit.QUALITY_FAILED if summary.missed_thresholds else Exit.FINE
