"""Tries Langfuse for `ragmeter check`."""

import asyncio

from ragmeter.records import Finding
from ragmeter.tracing.api import Api, LangfuseError
from ragmeter.tracing.settings import LangfuseSettings

_SECONDS = 10


async def try_langfuse(settings: LangfuseSettings) -> Finding:
    """A run goes on without Langfuse, so a fault is only a warning."""
    api = Api(settings)
    try:
        if project := await asyncio.wait_for(api.project_id(), _SECONDS):
            return Finding(subject="langfuse", level="ok", message=f"The keys belong to the project {project}.")
        problem = f"{api.base_url} answers, but names no project for the keys. Check langfuse.base_url."
    except LangfuseError as error:
        problem = f"{error} Until then, traces wait in the store."
    except TimeoutError:
        problem = f"{api.base_url} gave no reply within {_SECONDS} s. Until it does, traces wait in the store."
    return Finding(subject="langfuse", level="warning", message=problem)
