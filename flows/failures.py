"""Tells of a run that failed, also before its flow began. Importing this loads no Prefect."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ragmeter.automation.notices import news_of_failure, whom_to_tell
from ragmeter.automation.states import RunState, state_of_error
from ragmeter.errors import InputError
from ragmeter.models.runs import Options
from ragmeter.store.store import Store

_TOLD = "ragmeter_told"


def tell_of_failure(
    profile: Path, store: Store, ending: RunState, index_version: str | None = None, url: str | None = None
) -> list[str]:
    """Returns a sentence for each receiver that could not be told."""
    if (found := whom_to_tell(profile)) is None:
        return []
    from ragmeter.tasks.notify import send

    return send(store, *found, news_of_failure(ending, index_version), url)


@contextmanager
def telling_of_failure(profile: Path, options: Options) -> Iterator[None]:
    """For commands, which show bad input to whoever typed it. Only a monitored run has nobody in front of it."""
    try:
        yield
    except Exception as error:
        if (options.monitor or not isinstance(error, InputError)) and not hasattr(error, _TOLD):
            setattr(error, _TOLD, True)
            for problem in tell_of_failure(profile, Store(), state_of_error(error), options.index_version):
                error.add_note(problem)
        raise
