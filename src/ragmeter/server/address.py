"""Where a Prefect server may listen, and the password that it needs beyond loopback."""

import ipaddress
import os
import socket
from contextlib import suppress
from dataclasses import dataclass

from ragmeter.errors import InputError
from ragmeter.utils.settings import secret

AUTH_VARIABLES = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")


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
