"""The Prefect server of `serve`, with its UI and services. Its files lie in the working directory.

It stops in order when it reads anything from its standard input, and at once when that closes, as it does on kill -9.
"""

import gc
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ragmeter.server.own_server import Address, auth_string, listen

if TYPE_CHECKING:
    import uvicorn
    from starlette.types import ASGIApp, Message, Receive, Scope, Send


_SETTINGS = {
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_UI_API_URL": "/api",  # whatever name the browser knows this machine by
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",  # by default, any page in the user's browser may call the API
}
# The UI would fetch logos and the like from other hosts.
_OWN_CONTENT_ONLY = (b"content-security-policy", b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:")

_servers: "list[uvicorn.Server]" = []


def _end_with_parent() -> None:
    if os.read(sys.stdin.fileno(), 1) and _servers:
        _servers[0].should_exit = True
    else:
        os._exit(0)


def _keeping_to_itself(app: "ASGIApp") -> "ASGIApp":
    async def guarded(scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def send_with_policy(message: "Message") -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), _OWN_CONTENT_ONLY]
            await send(message)

        await app(scope, receive, send_with_policy)

    return guarded


def _app(address: Address) -> "ASGIApp":
    from prefect.server.api import collections
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    # The pages about work pools make the server ask GitHub. With no address to ask, it reads its own copy.
    collections.KNOWN_VIEWS.update(dict.fromkeys(collections.KNOWN_VIEWS, ""))
    app = _keeping_to_itself(create_app(final=True))
    if auth_string():
        return app
    # With no password, a web page must not get in by pointing a name of its own at loopback.
    return TrustedHostMiddleware(app, ["localhost", "127.0.0.1", "[::1]", address.host])


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    address, folder = Address(sys.argv[1], int(sys.argv[2])), Path.cwd()
    listener = listen(address)
    os.environ.update(
        _SETTINGS,
        PREFECT_HOME=str(folder),
        PREFECT_API_URL=f"{address.url}/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(folder / "ui"),  # by default it is written into the installed package
    )
    gc.disable()  # importing Prefect makes many objects and little garbage
    import uvicorn

    config = uvicorn.Config(_app(address), log_level="warning", timeout_keep_alive=60, timeout_graceful_shutdown=2)
    gc.freeze()
    gc.enable()
    _servers.append(uvicorn.Server(config))
    _servers[0].run([listener])
    os._exit(0)


if __name__ == "__main__":
    main()
