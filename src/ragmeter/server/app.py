"""The program of the server process: `python -m ragmeter.server.app HOST PORT [FOLDER]`.

It prints its port, and serves Prefect's own app until it reads from its standard input or that closes. The pipe closes
when the parent ends in any way, kill -9 included, so the server is never left as an orphan.
"""

import gc
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from ragmeter.errors import CannotMeasure
from ragmeter.server.process import Address, auth_string, listen
from ragmeter.utils.files import write_whole

_SETTINGS = {
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_UI_API_URL": "/api",  # whatever name the browser knows this machine by
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",  # by default, any page in the user's browser may call the API
}
_TEMPORARY_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # or it imports every block and plugin all the same
}
# The UI would fetch logos and the like from other hosts.
_CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_started: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_started = on_started

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_started()


class _Server:
    def __init__(self, folder: Path | None) -> None:
        self._temporary = folder is None
        self._folder = folder or Path(tempfile.mkdtemp(prefix="ragmeter-prefect-"))
        self._uvicorn: uvicorn.Server | None = None

    def run(self, host: str, listener: socket.socket) -> None:
        address = Address(host, listener.getsockname()[1])
        os.chdir(self._folder)  # Prefect reads settings from files in the working directory
        threading.Thread(target=self._end_with_parent, daemon=True).start()
        os.environ.update(
            _SETTINGS | _TEMPORARY_SETTINGS if self._temporary else _SETTINGS,
            PREFECT_HOME=str(self._folder),
            PREFECT_API_URL=f"{address.url}/api",
            # By default it is written into the installed package.
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(self._folder / "ui"),
        )
        database = self._folder / "prefect.db"
        migrated = self._temporary and _copy_database(_empty_database(), database, in_use=False)
        if migrated:
            os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"

        def on_started() -> None:
            if self._temporary and not migrated:
                _copy_database(database, _empty_database(), in_use=True)  # no request has been served yet
            gc.freeze()
            gc.enable()

        gc.disable()  # Prefect's import and migrations make many objects and little garbage
        config = uvicorn.Config(
            _app(host, temporary=self._temporary),
            headers=[("content-security-policy", _CONTENT_SECURITY_POLICY)],
            log_level="warning",
            timeout_keep_alive=3600 if self._temporary else 60,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = _Uvicorn(config, on_started)
        self._uvicorn.run([listener])

    def exit(self) -> NoReturn:
        if self._temporary:
            os.chdir(self._folder.parent)
            shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def _end_with_parent(self) -> None:
        """Only a server that keeps its data, and was asked to stop, takes the time to shut down in order."""
        asked_to_stop = os.read(sys.stdin.fileno(), 1)
        if asked_to_stop and self._uvicorn and not self._temporary:
            self._uvicorn.should_exit = True
        else:
            self.exit()


def main(host: str, port: str, folder: str | None = None) -> None:
    listener = listen(Address(host, int(port)))
    print(listener.getsockname()[1], flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the parent reads no further, so the rest goes to the log
    server = _Server(Path(folder).absolute() if folder else None)
    try:
        server.run(host, listener)
    except Exception:
        traceback.print_exc()
    finally:
        server.exit()


def _empty_database() -> Path:
    """Prefect's migrations take longer than all else in a short run, so what they make is kept for the next."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  (Path raises with no home)
    return Path(cache, "ragmeter", f"prefect-{version('prefect')}-empty.db")


def _copy_database(source: Path, target: Path, *, in_use: bool) -> bool:
    """False if the source is missing or damaged, or the target cannot be written."""
    access = "mode=ro" if in_use else "immutable=1"  # which leaves no lock files beside it
    with (
        suppress(sqlite3.Error, CannotMeasure),
        closing(sqlite3.connect(f"{source.absolute().as_uri()}?{access}", uri=True)) as database,
    ):
        write_whole(target, database.serialize())
        return True
    return False


def _app(host: str, *, temporary: bool) -> ASGIApp:
    """Prefect's app, which runs Prefect's migrations when it starts."""
    from prefect.server.api.server import create_app  # Prefect reads its settings on import

    # The background services schedule runs and feed the UI, and a temporary server needs neither.
    app = create_app(ephemeral=temporary, webserver_only=temporary, final=not temporary)
    api = next(route for route in app.routes if isinstance(route, Mount) and route.path == "/api")
    api.routes.insert(0, Route("/collections/views/{view}", _bundled_view))
    if auth_string():
        return app
    # With no password, a web page must not get in by pointing a name of its own at loopback (DNS rebinding).
    return TrustedHostMiddleware(app, ["localhost", "127.0.0.1", "[::1]", host])


def _bundled_view(request: Request) -> Response:
    """Prefect's own route fetches the catalogue of work pool types from GitHub. This one gives the installed copy."""
    for view in (files("prefect.server.api") / "collections_data" / "views").iterdir():
        if view.name == f"{request.path_params['view']}.json":
            return Response(view.read_bytes(), media_type="application/json")
    return JSONResponse({"detail": "No such view is installed."}, 404)


if __name__ == "__main__":
    main(*sys.argv[1:])
