"""Sends a finished run, and whatever earlier runs of its profile left, without holding it up or failing it."""

import time
from collections.abc import Sequence

from ragmeter.errors import RagmeterError
from ragmeter.run.session import Session
from ragmeter.store.deliveries import Delivery, undelivered_runs
from ragmeter.text import count

# A run's end may be held up for 10 s. The rest is for recording what was sent.
SECONDS_TO_SEND = 8.5


def send_traces(session: Session) -> None:
    """Does nothing without `[langfuse]`. What is left pending goes into the session's remarks."""
    profile = session.plan.profile
    if profile.langfuse is None:
        return
    deadline = time.monotonic() + SECONDS_TO_SEND
    from ragmeter.tracing.delivery import Courier

    try:
        courier = Courier(session.store, profile.langfuse, deadline)
        with session.store.reading() as db:
            runs = undelivered_runs(db, profile.name)
        session.remarks += notices(courier.deliver(runs))
        session.run = courier.linked.get(session.run.run_id, session.run)
    except RagmeterError as error:
        session.remarks.append(f"Traces are pending for Langfuse. {error} Then `ragmeter sync` sends them.")


def notices(deliveries: Sequence[Delivery]) -> list[str]:
    said = [
        f"Langfuse refused {count(each.refused, 'item')} (spans or scores) of run {each.run_id}. {each.reason or ''} "
        f"`ragmeter sync --run {each.run_id}` tries them again."
        for each in deliveries
        if each.refused and each.finished
    ]
    if pending := [each for each in deliveries if not each.finished]:
        traces = sum(each.pending_traces for each in pending)
        runs = f"run {pending[0].run_id}" if len(pending) == 1 else count(len(pending), "run")
        said.append(
            f"Pending for Langfuse: {count(traces, 'trace') if traces else 'the mean scores'} of {runs}. "
            f"{pending[0].reason} Nothing is lost: `ragmeter sync` or the next run sends the rest."
        )
    return said
