"""The one reader of tables."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ragmeter.dataset.formulas import unescape
from ragmeter.dataset.rows import Table, TableRow, from_records
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.errors import InputError

__all__ = ["Source", "Table", "TableRow", "read_table"]

Source = Any


def read_table(source: Source, settings: ReadingSettings = DETECT) -> Table:
    if not isinstance(source, str | Path):
        return from_records("the rows", enumerate(source, 1))
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".csv":
            rows = ({key: unescape(cell) for key, cell in row.items()} for row in csv.DictReader(file))
            return replace(from_records(path.name, enumerate(rows, 2)), flat=True)
        return from_records(path.name, ((n, json.loads(line)) for n, line in enumerate(file, 1) if line.strip()))
