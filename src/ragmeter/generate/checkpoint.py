"""Saves each model reply as it comes, so that `generate --resume` pays for none twice, and writes the golden set."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_json

from ragmeter.dataset.writing import check_destination, write_table
from ragmeter.errors import InputError
from ragmeter.models.rows import Call
from ragmeter.utils.files import writing
from ragmeter.utils.text import digest


class Checkpoint:
    """A JSON line for each entry. The golden set is a copy of the items, replaced only while it is untouched."""

    def __init__(self, path: Path, out: Path) -> None:
        self._path = path
        self._out = out
        self.entries: dict[str, dict[str, Any]] = {
            section: {} for section in ("source", "draft", "answerable", "rejected", "item", "call", "file")
        }
        if path.exists():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a line cut short by a crash
                    section, key, value = json.loads(line)
                    self.entries[section][key] = value

    @property
    def items(self) -> list[dict[str, Any]]:
        return list(self.entries["item"].values())

    @property
    def calls(self) -> list[Call]:
        return [Call.model_validate(call) for call in self.entries["call"].values()]

    def add(self, section: str, key: str, value: Any) -> None:
        with writing(self._path), self._path.open("ab") as file:
            file.write(b"\n" + to_json([section, key, value]))
        self.entries[section][key] = value

    def add_call(self, call: Call) -> None:
        self.add("call", str(len(self.entries["call"])), call.model_dump())

    def write_golden_set(self) -> None:
        target = self._out.resolve()
        draft = target.with_name(f".{target.stem}.draft{self._out.suffix}")
        try:
            write_table(draft, self.items)
            self.require_untouched()
            # Noted first, so that after a crash either version of the file is known as ours.
            self.add("file", _fingerprint(draft), True)
            with writing(target):
                draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()

    def require_untouched(self) -> None:
        with writing(self._out):
            if self._out.exists() and _fingerprint(self._out) not in self.entries["file"]:
                raise InputError(
                    f"{self._out} was changed since ragmeter wrote it, and is left as it is. "
                    "Move it away, and --resume writes every item anew."
                )


@contextmanager
def open_checkpoint(home: Path, out: Path, source: str, *, resume: bool) -> Iterator[Checkpoint]:
    """`source` is a hash of the documents."""
    path = home / "drafts" / f"{digest(str(out.resolve()))}.jsonl"
    lock = FileLock(path.with_suffix(".lock"))
    with writing(path), suppress(Timeout):
        lock.acquire(0)
    if not lock.is_locked:
        raise InputError(f"Another ragmeter is writing {out}. Wait for it, or name another file.")
    try:
        if resume and out.exists() and not path.exists():
            raise InputError(f"{out} was not drafted from {home}, so it cannot be continued. Name a new file.")
        if not resume:
            with writing(path):
                path.unlink(missing_ok=True)
        checkpoint = Checkpoint(path, out)
        if checkpoint.entries["source"].get("documents", source) != source:
            raise InputError(f"The documents have changed since {out} was begun. Name a new file, without --resume.")
        checkpoint.require_untouched()
        checkpoint.add("source", "documents", source)
        yield checkpoint
    finally:
        lock.release()


def check_out(out: Path, *, resume: bool) -> None:
    check_destination(out)
    if out.exists() and not resume:
        raise InputError(f"{out} exists, and is never overwritten. Name a new file, or add --resume to continue it.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {out}: {folder} is no folder that you can write to. Choose another place.")


def _fingerprint(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
