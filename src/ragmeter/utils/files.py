"""Where ragmeter keeps everything, and how it writes there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from ragmeter.errors import CannotMeasure


def home() -> Path:
    return Path(os.environ.get("RAGMETER_HOME") or ".ragmeter").expanduser().resolve()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the path's folder, and turns a full or read-only disk into an error with a cure."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise CannotMeasure(
            f"Cannot write {path}: {error.strerror or error}. Free some disk space, or check the folder's permissions."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After a crash at any point, the file is either complete or as it was."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
