"""Trace and span ids derive from the run and the row, so that a resumed or re-sent row keeps them."""

from ragmeter.models.rows import Row
from ragmeter.models.runs import Run
from ragmeter.utils.text import digest


def trace_id(run_id: str, case_id: str, repeat: int) -> str:
    return digest([run_id, case_id, repeat], 32)


def span_id(trace: str, name: str) -> str:
    return digest([trace, name], 16)


def traceparent(trace: str) -> str:
    """The W3C header that puts the system's own spans under the row's `sut` span."""
    return f"00-{trace}-{span_id(trace, 'sut')}-01"


def trace_url(run: Run, row: Row) -> str | None:
    """None until Langfuse has been reached for the run."""
    traces = run.provenance.traces_url
    return f"{traces}/{row.trace_id}" if traces and row.trace_id else None
