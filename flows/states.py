"""Endings as Prefect's states. A run that measured is Completed, whatever it found, under a name that says what."""

from typing import Any

from prefect import State
from prefect.states import Cancelled, Completed, Failed

from ragmeter.unattended.endings import FAILURES, NOT_EVALUATED, Ending


def state_of(ending: Ending, result: object = None) -> State[Any]:
    kind = Failed if ending.word in FAILURES else Cancelled if ending.word in NOT_EVALUATED else Completed
    return kind(name=str(ending.word), message=ending.message, data=result)
