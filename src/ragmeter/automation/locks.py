"""Locks in the home folder. The operating system drops each with its process, so a kill leaves nothing held."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ragmeter.errors import InputError
from ragmeter.utils.files import write_whole, writing
from ragmeter.utils.text import digest


class Turn:
    """The right to run one kind of flow for one profile."""

    def __init__(self, home: Path, kind: str, profile: str) -> None:
        self._lock = FileLock(home / "turns" / f"{kind}-{digest(profile)}.lock")

    def take(self, seconds: float) -> bool:
        """Waits that long for it, or without end if that is negative."""
        with writing(Path(self._lock.lock_file)), suppress(Timeout):
            self._lock.acquire(seconds, poll_interval=0.2)
        return self._lock.is_locked

    def __enter__(self) -> "Turn":
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()


@contextmanager
def serving(home: Path) -> Iterator[None]:
    """Claims a home folder for one `serve`."""
    lock = FileLock(home / "serve.lock")
    with writing(_address(home)):
        try:
            lock.acquire(timeout=2)  # `trigger` may hold it for a moment, to see if it is free
        except Timeout:
            raise InputError(
                f"Another `ragmeter serve` is using {home}. Stop it and give all profiles to one, "
                "or set another RAGMETER_HOME."
            ) from None
        _address(home).unlink(missing_ok=True)
    try:
        yield
    finally:
        lock.release()


def announce(home: Path, api_url: str) -> None:
    write_whole(_address(home), api_url.encode())


def served_api(home: Path) -> str | None:
    """The API of the `serve` that runs on this home. After its end, anything may be listening at the old address."""
    try:
        url = _address(home).read_text(encoding="utf-8")
        with FileLock(home / "serve.lock", timeout=0):
            return None
    except Timeout:
        return url
    except OSError:
        return None


def _address(home: Path) -> Path:
    return home / "serve.url"
