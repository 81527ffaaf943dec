"""Turns the final state of a run into one of Prefect's."""

from typing import Any

from prefect import State
from prefect.states import Cancelled, Completed, Failed

from ragmeter.automation.states import FAILURES, NOT_EVALUATED, RunState


def prefect_state(state: RunState, result: object = None) -> State[Any]:
    kind = Failed if state.name in FAILURES else Cancelled if state.name in NOT_EVALUATED else Completed
    return kind(name=str(state.name), message=state.message, data=result)
