"""Sends a stored run to Langfuse."""

from ragmeter.tasks.handles import RunHandle, stage
from ragmeter.tracing.export import send_traces


@stage("send-to-langfuse")
def send_to_langfuse(run: RunHandle) -> None:
    send_traces(run.session)
