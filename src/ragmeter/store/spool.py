"""The spool: results wait here, each write in a file that never changes, until the database is free."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic_core import to_json

from ragmeter.errors import CannotMeasure
from ragmeter.utils.files import write_whole

_FORMAT = 1


@dataclass(frozen=True)
class Change:
    """Adds records to a table of the `stored` schema, after deleting those that `replacing` matches.

    `replacing` gives a value or a list of values for some columns. A column that a record lacks is NULL.
    """

    table: str
    records: Sequence[Mapping[str, Any]]
    replacing: Mapping[str, Any] = field(default_factory=dict)


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, changes: Sequence[Change]) -> None:
        # Files load in the order of their names, which must hold even if the clock is coarse or is set back.
        latest = max((int(path.name.partition("-")[0]) for path in self.waiting()), default=0)
        name = f"{max(time.time_ns(), latest + 1):020}-{uuid4().hex[:8]}.json"
        write_whole(self._folder / name, to_json({"format": _FORMAT, "changes": changes}, inf_nan_mode="null"))

    def waiting(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 20 + "-*.json"))

    @staticmethod
    def read(path: Path) -> list[Change]:
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            raise CannotMeasure(
                f"{path} is damaged. Move it out of that folder; its results will be lacking."
            ) from None
        if content["format"] > _FORMAT:
            raise CannotMeasure(f"{path} was written by a newer ragmeter. Upgrade ragmeter.")
        return [Change(**change) for change in content["changes"]]
