"""Asks a system that is a Python function."""

import asyncio
import importlib
import importlib.util
import inspect
import json
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from ragmeter.errors import InputError
from ragmeter.records import Case
from ragmeter.sut.settings import Override, SutSettings, overlay
from ragmeter.sut.template import case_values, fill
from ragmeter.sut.wire import BadReply, Document, Event, Stream
from ragmeter.text import digest, printable, shorten


class FunctionSystem:
    """Calls `function(question)`, adding `history`, `traceparent` and the index's facts where it names them."""

    url = None

    def __init__(self, settings: SutSettings, facts: Mapping[str, Any], override: Override) -> None:
        self._timeout = settings.timeout
        self._function = settings.function if callable(settings.function) else _load(settings)
        signature = inspect.signature(self._function)
        self._named = set(list(signature.parameters)[1:])
        self.takes_history = "history" in self._named
        self._arguments = {name: value for name, value in facts.items() if name in self._named}
        self._arguments |= fill(overlay(settings.body, override.body), facts, "sut.body")
        try:
            signature.bind("", **self._keywords([], None))
        except TypeError as error:
            raise InputError(
                f"sut.function cannot be called: {error}. It gets the question, then the fields of sut.body by name."
            ) from None

    async def send(self, case: Case, traceparent: str | None) -> tuple[Document | Stream, float]:
        """The reply, and the seconds that it took."""
        values = case_values(case)
        call = partial(self._function, values["question"], **self._keywords(values["history"], traceparent))
        started = time.perf_counter()
        async with asyncio.timeout(self._timeout):
            try:
                reply = await _call(call, started)
            except (Exception, SystemExit) as error:
                raise BadReply(f"the function raised {type(error).__name__}", str(error)) from None
        return reply, time.perf_counter() - started

    async def aclose(self) -> None:
        """A function holds nothing open."""

    def _keywords(self, history: list[Any], traceparent: str | None) -> dict[str, Any]:
        offered = {"history": history, "traceparent": traceparent}
        return self._arguments | {name: value for name, value in offered.items() if name in self._named}


async def _call(call: Callable[[], Any], started: float) -> Document | Stream:
    def event(piece: Any) -> Event:
        data = {"choices": [{"delta": {"content": piece}}]} if isinstance(piece, str) else _plain(piece)
        return Event(data, time.perf_counter() - started)

    def begin() -> Any:
        result = call()
        return Stream([event(piece) for piece in result], said_done=True) if isinstance(result, Iterator) else result

    result = call() if inspect.iscoroutinefunction(call) else await _in_thread(begin)
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterator):
        return Stream([event(piece) async for piece in result], said_done=True)
    if isinstance(result, Stream):
        return result
    return Document({"response": result} if isinstance(result, str) else _plain(result))


async def _in_thread(work: Callable[[], Any]) -> Any:
    """Unlike asyncio.to_thread, it has no cap on threads, and a call that hangs does not keep the process alive."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration as error:  # asyncio's futures refuse it, and would wait for ever
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _plain(result: Any) -> Any:
    """Frameworks return their own document classes, which the paths search by their fields."""

    def fields(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        for method in ("model_dump", "tolist"):
            if hasattr(value, method):
                return getattr(value, method)()
        names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
        return {name: getattr(value, name) for name in names if not name.startswith("_")} or str(value)

    return json.loads(json.dumps(result, default=fields, skipkeys=True))


def _load(settings: SutSettings) -> Callable[..., Any]:
    source, _, name = str(settings.function).rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"sut.function: there is no file {source}. A relative path starts at the profile.")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
        function: Callable[..., Any] = attrgetter(name)(module)
    except (Exception, SystemExit) as error:
        cause = printable(shorten(settings.redact(f"{type(error).__name__}: {error}")))
        raise InputError(
            f"sut.function: cannot import `{name}` from {source} ({cause}). "
            "Mend the name, or install what is missing beside ragmeter."
        ) from None
    if not callable(function):
        raise InputError(f"sut.function: `{name}` in {source} is not a function. Name one that takes the question.")
    return function


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    name = f"_ragmeter_sut_{digest(str(path))}"  # its own name may be taken, as `app` or `tasks` often is
    if name not in sys.modules:
        _search(path.parent)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None  # noqa: PT018  (true of any .py file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search(folder: Path) -> None:
    """Last, so that no file of the user's hides a library that ragmeter has yet to import."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
