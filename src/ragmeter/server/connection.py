"""Finds the Prefect server that flows report to, or starts a temporary one. Importing this loads no Prefect."""

import atexit
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx

from ragmeter.errors import CannotMeasure
from ragmeter.server.process import Address, ServerProcess, auth_string
from ragmeter.utils.text import shorten


def warm_up() -> None:
    """Call it before importing Prefect. It lets a temporary server start while the caller does other slow work."""
    # The command prints one clear message. Prefect's log, with its tracebacks, still goes to the server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if not os.environ.get("PREFECT_API_URL"):
        _temporary_server()


@contextmanager
def prefect_server() -> Iterator[None]:
    """Flows called inside report to PREFECT_API_URL or, without it, to this process's one temporary server."""
    warm_up()
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_KEY, PREFECT_API_URL, temporary_settings

    if url := os.environ.get("PREFECT_API_URL"):
        with temporary_settings({PREFECT_API_URL: url}):
            _require_server(
                url, "Start it, fix PREFECT_API_URL (it ends in /api), or unset that to use a temporary server"
            )
            yield
        return
    server = _temporary_server()
    _bypass_proxies()
    server.wait_until_ready()
    with temporary_settings(
        {PREFECT_API_URL: server.api_url, PREFECT_API_AUTH_STRING: server.auth, PREFECT_API_KEY: None}
    ):
        yield


@contextmanager
def connect(url: str, *, started_by_serve: bool) -> Iterator[None]:
    """Clients inside talk to this API, which is the user's server or the one that `serve` started."""
    from prefect import settings

    overrides: dict[Any, object] = {settings.PREFECT_API_URL: url}
    if started_by_serve:
        _bypass_proxies(urlsplit(url).hostname or "")
        overrides |= {settings.PREFECT_API_AUTH_STRING: auth_string(), settings.PREFECT_API_KEY: None}
    if url.rstrip("/").endswith("/api") and not os.environ.get("PREFECT_UI_URL"):
        overrides[settings.PREFECT_UI_URL] = url.rstrip("/").removesuffix("/api")
    with settings.temporary_settings(overrides):
        _require_server(url, "Start it, or fix PREFECT_API_URL (it ends in /api)")
        try:
            yield
        except httpx.HTTPError as error:
            raise CannotMeasure(
                f"The Prefect server at {url} failed ({_cause(error)}). Check it, and try again."
            ) from None


@cache
def _temporary_server() -> ServerProcess:
    # Other users of the machine can reach loopback too, and summaries hold what the judge found.
    server = ServerProcess(Address("127.0.0.1", 0), auth=f"ragmeter:{secrets.token_urlsafe()}")
    # Registered before Prefect's own handlers, so that it runs after they have sent their last events.
    atexit.register(server.stop)
    return server


def _bypass_proxies(host: str = "127.0.0.1") -> None:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt != "*" and host not in exempt.split(","):
        os.environ["no_proxy"] = f"{exempt},{host}".lstrip(",")


def _require_server(url: str, advice: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        if (cause := _cause(error)) in ("HTTP 401", "HTTP 403"):
            advice = "Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
        raise CannotMeasure(f"Cannot use the Prefect server at {url} ({cause}). {advice}.") from None


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else shorten(str(error)) or type(error).__name__
