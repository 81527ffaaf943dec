"""Errors that a user can act on. Each message names the cause and the cure."""

from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    QUALITY_FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    COULD_NOT_MEASURE = 4


class RagmeterError(Exception):
    """The base of every error that ragmeter raises on purpose."""

    exit_code = Exit.COULD_NOT_MEASURE


class InputError(RagmeterError):
    """A file, profile or argument is wrong."""

    exit_code = Exit.BAD_INPUT


class CannotMeasure(RagmeterError):
    """A service is down or refuses, so that no later row would fare better. It stops a run, resumable."""


class JudgeFailure(RagmeterError):
    """The judge gave no usable reply about one row. It fails the scores that needed the reply, and no others."""

    def __init__(self, reason: str, raw_reply: str | None = None) -> None:
        super().__init__(reason)
        self.raw_reply = raw_reply


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs ragmeter's `{extra}` extra, which is not installed. "
        f"Install it from a clone of ragmeter with: pip install '.[{extra}]'"
    )
