"""A run's folder while it is unfinished: its journal, and a lock that shows whether its process lives."""

import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from ragmeter.errors import InputError
from ragmeter.home import writing


class Workspace:
    def __init__(self, home: Path, run_id: str) -> None:
        self._run_id = run_id
        self._folder = home / "unfinished" / run_id
        self.journal = self._folder / "journal.jsonl"
        # The operating system drops the lock with the process, even after kill -9.
        self._lock = FileLock(self._folder / "lock", thread_local=False)

    def claim(self) -> None:
        with writing(self.journal):
            try:
                self._lock.acquire(timeout=2)  # a reader may hold it for a moment, to see if it is free
            except Timeout:
                raise InputError(
                    f"Run {self._run_id} is going on in another process. Wait for it, or end it."
                ) from None

    def release(self, *, finished: bool) -> None:
        self._lock.release()
        if finished:
            shutil.rmtree(self._folder, ignore_errors=True)

    def is_abandoned(self) -> bool:
        """Whether the run is unfinished, and no process works on it."""
        if not self._folder.exists():
            return False
        try:
            with self._lock.acquire(timeout=0):
                return True
        except (Timeout, OSError):
            return False
