"""Where a stored row's trace is shown."""

from ragmeter.records import Row
from ragmeter.run.records import Run


def trace_url(run: Run, row: Row) -> str | None:
    """None until Langfuse has been reached for the run."""
    traces = run.provenance.traces_url
    return f"{traces}/{row.trace_id}" if traces and row.trace_id else None
