"""The Prefect server that `serve` starts: where it may listen, and its life. Importing this loads no Prefect."""

import ipaddress
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from ragmeter.errors import CannotMeasure, InputError
from ragmeter.utils.files import writing
from ragmeter.utils.settings import secret

AUTH_VARIABLES = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")
_START_TIMEOUT = 300
_STOP_TIMEOUT = 10


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def url(self) -> str:
        """As this machine reaches it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


def auth_string() -> str | None:
    """The server's setting and the client's hold the same string, so either will do."""
    return next((secret(name, "USER:PASSWORD") for name in AUTH_VARIABLES if os.environ.get(name, "").strip()), None)


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    return socket.create_server((address.host, address.port), family=family, backlog=1024)


def check_address(host: str, port: int) -> Address:
    """Port 0 becomes a free port."""
    if not _is_loopback(host) and not (auth_string() or "").partition(":")[2]:
        raise InputError(
            f"On `{host}` other machines could reach Prefect, and whoever reaches it can run code here. "
            f"Set {AUTH_VARIABLES[0]} to USER:PASSWORD, or leave --host out."
        )
    try:
        with listen(Address(host, port)) as listener:
            return Address(host, listener.getsockname()[1])
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host, "
            "or set PREFECT_API_URL to use a server that is running."
        ) from None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@contextmanager
def own_server(address: Address, folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """It keeps its database and its log in `folder`."""
    log = folder / "server.log"
    # The user's settings may point at another database or server. Only its services can be tuned.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") or name.startswith("PREFECT_SERVER_SERVICES_")
    }
    if auth := auth_string():
        environment |= dict.fromkeys(AUTH_VARIABLES, auth)
    with writing(log), log.open("wb") as output:
        folder.chmod(0o700)  # it holds the secrets of notification blocks
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ragmeter.server.own_server_process", address.host, str(address.port)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,  # Prefect reads settings from files in the working directory
            env=environment,
            start_new_session=True,  # Ctrl-C must leave it up while the runs report their end
        )
    try:
        _wait_until_ready(process, address, log)
        yield process
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(b"stop", _STOP_TIMEOUT)
        process.kill()
        process.wait()


def _wait_until_ready(process: "subprocess.Popen[bytes]", address: Address, log: Path) -> None:
    deadline = time.monotonic() + _START_TIMEOUT
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{address.url}/api/health").is_success:
                    return
            time.sleep(0.2)
    raise CannotMeasure(f"The Prefect server did not start. {log} says why.")
