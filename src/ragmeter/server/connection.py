"""Finds the Prefect server that flows report to, or starts a temporary one. Importing this loads no Prefect."""

import atexit
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx

from ragmeter.errors import CannotMeasure
from ragmeter.server.own_server import auth_string
from ragmeter.utils.text import shorten

_START_TIMEOUT = 180


class _TemporaryServer:
    def __init__(self) -> None:
        # Other users of the machine can reach loopback too, and summaries hold what the judge found.
        self.auth = f"ragmeter:{secrets.token_urlsafe()}"
        own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the server)
        self._process = subprocess.Popen(
            # -P keeps the working directory, with the user's own modules, off the path.
            [sys.executable, "-P", "-m", "ragmeter.server.server_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=own | {"PREFECT_SERVER_API_AUTH_STRING": self.auth},
            start_new_session=True,  # Ctrl-C must leave it up while the flow reports its end
        )
        # Registered before Prefect's own handlers, so that it runs after they have sent their last events.
        atexit.register(self._process.communicate)
        assert self._process.stdout is not None
        self.url = f"http://127.0.0.1:{self._process.stdout.readline().decode().strip()}/api"

    def wait_until_ready(self) -> None:
        try:
            httpx.get(f"{self.url}/health", timeout=_START_TIMEOUT, trust_env=False).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2] or str(error)
            raise CannotMeasure(
                f"The temporary Prefect server did not start: {shorten(said)}. "
                "Check the free disk space, or set PREFECT_API_URL to a running server."
            ) from None


@cache
def _temporary_server() -> _TemporaryServer:
    return _TemporaryServer()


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
    with temporary_settings({PREFECT_API_URL: server.url, PREFECT_API_AUTH_STRING: server.auth, PREFECT_API_KEY: None}):
        server.wait_until_ready()
        yield


@contextmanager
def lasting_server(url: str, *, own: bool) -> Iterator[None]:
    """Clients inside talk to this API, which is the user's server or, if `own`, the one that `serve` started."""
    from prefect import settings

    chosen: dict[Any, object] = {settings.PREFECT_API_URL: url}
    if own:
        _bypass_proxies(urlsplit(url).hostname or "")
        chosen |= {settings.PREFECT_API_AUTH_STRING: auth_string(), settings.PREFECT_API_KEY: None}
    if url.rstrip("/").endswith("/api") and not os.environ.get("PREFECT_UI_URL"):
        chosen[settings.PREFECT_UI_URL] = url.rstrip("/").removesuffix("/api")
    with settings.temporary_settings(chosen):
        _require_server(url, "Start it, or fix PREFECT_API_URL (it ends in /api)")
        try:
            yield
        except httpx.HTTPError as error:
            raise CannotMeasure(
                f"The Prefect server at {url} failed ({_cause(error)}). Check it, and try again."
            ) from None


def _bypass_proxies(host: str = "127.0.0.1") -> None:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt != "*" and host not in exempt.split(","):
        os.environ["no_proxy"] = f"{exempt},{host}".lstrip(",")


def _require_server(url: str, cure: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        if (cause := _cause(error)) in ("HTTP 401", "HTTP 403"):
            cure = "Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
        raise CannotMeasure(f"Cannot use the Prefect server at {url} ({cause}). {cure}.") from None


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else shorten(str(error)) or type(error).__name__
