"""Limits on what is read, far above real use, and the one walk that holds values to them."""

import math
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from pydantic import JsonValue

from ragmeter.errors import InputError
from ragmeter.text import encodable

MAX_FILE_BYTES = 1_000_000_000  # also once unpacked
MAX_CELL_CHARACTERS = 10_000_000
MAX_CELLS = 50_000_000
MAX_DEPTH = 50

TOO_LONG = f"a cell has more than {MAX_CELL_CHARACTERS:,} characters, the limit. Shorten it"
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep, the limit. Flatten them"


class PastLimit(ValueError):
    pass


def check_size(name: str, size: int = 0, cells: int = 0) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} holds more than {MAX_FILE_BYTES // 10**6:,} MB, the limit. Split it.")
    if cells > MAX_CELLS:
        raise InputError(f"{name} spans more than {MAX_CELLS:,} cells, the limit. Split it, or delete stray cells.")


def tidy(value: Any, depth: int = 0) -> JsonValue:
    """Any value of a file or a frame as plain JSON that can be stored. NaN and its kin become None."""
    kind = type(value)
    if kind is str:
        if len(value) > MAX_CELL_CHARACTERS:
            raise PastLimit(TOO_LONG)
        return str(value) if value.isascii() else encodable(value)
    if kind is float:
        return None if math.isnan(value) else value if math.isfinite(value) else str(value)
    if value is None or kind is bool:
        return value if value is None else bool(value)
    if kind is int:
        return int(value) if value.bit_length() < 64 else str(value)
    if depth >= MAX_DEPTH:
        raise PastLimit(TOO_DEEP)
    if kind is dict or isinstance(value, Mapping):
        return {encodable(str(key)): tidy(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [tidy(item, depth + 1) for item in value]
    return tidy(_builtin(value), depth + 1)


def _builtin(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's gaps
        return None
    if isinstance(value, datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return value.tolist()
    if hasattr(value, "model_dump"):  # such as LangChain's documents and messages
        return value.model_dump()
    return str.__str__(value) if isinstance(value, str) else str(value)
