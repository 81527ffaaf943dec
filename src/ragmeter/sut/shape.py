"""Describes a reply that the paths do not fit, and guesses the paths that would."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ragmeter.sut.reading import kind_of

_DEEPEST = 10
_MOST_LINES = 40
_ANSWER_KEYS = {"answer", "response", "output_text", "output", "result", "reply", "content", "text", "message"}
_PIECE_KEYS = _ANSWER_KEYS | {"delta", "token", "chunk"}
_CHUNK_KEYS = {"text", "content", "page_content", "chunk", "snippet", "passage", "document", "body", "description"}
_CHUNK_LISTS = re.compile("context|chunk|source|doc|passage|citation|reference|retriev|hit|node|match", re.IGNORECASE)
_NOT_CHUNKS = re.compile(r"(choices|messages|history)\[\]")
_ID_KEYS = ("document_id", "doc_id", "file_id", "id", "source", "file_path", "filename", "file_name", "file", "url")
_QUERY_KEY = re.compile("rephras|rewrit|standalone|condensed|search_quer|^quer(y|ies)$", re.IGNORECASE)
_SHORTEST_PROSE = 40


@dataclass
class _Leaf:
    path: str
    key: str
    values: list[Any]

    @property
    def length(self) -> float:
        return sum(len(value) for value in self.values if isinstance(value, str)) / len(self.values)


class Shape:
    """Every path in a reply that ends in a value."""

    def __init__(self, reply: Any) -> None:
        leaves: dict[str, _Leaf] = {}
        for path, key, value in _walk(reply, "", "", 0):
            leaves.setdefault(path, _Leaf(path or "@", key, [])).values.append(value)
        self._leaves = list(leaves.values())
        self._texts = [leaf for leaf in self._leaves if leaf.length]

    def outline(self) -> str:
        """Paths and kinds, but no values: those may be secret."""
        lines = []
        for leaf in self._leaves[:_MOST_LINES]:
            kind = f"text, {leaf.length:,.0f} characters" if leaf.length else kind_of(leaf.values[0])
            lines.append(f"  {leaf.path}: {kind}" + (f" ×{len(leaf.values)}" if "[]" in leaf.path else ""))
        if len(self._leaves) > _MOST_LINES:
            lines.append(f"  and {len(self._leaves) - _MOST_LINES:,} more")
        return "\n".join(lines)

    def response(self) -> str | None:
        single = [leaf for leaf in self._texts if "[]" not in leaf.path and not _QUERY_KEY.search(leaf.key)]
        named = [leaf for leaf in single if leaf.key in _ANSWER_KEYS or leaf.path == "@"]
        return _longest(named or [leaf for leaf in single if leaf.length >= _SHORTEST_PROSE])

    def delta(self) -> str | None:
        """For the shape of a list of events."""
        pieces = [leaf for leaf in self._texts if leaf.key in _PIECE_KEYS and leaf.path.count("[]") == 1]
        return max(pieces, key=lambda leaf: len(leaf.values)).path.removeprefix("[].") if pieces else None

    def chunks(self) -> str | None:
        listed = [leaf for leaf in self._texts if "[]" in leaf.path and not _NOT_CHUNKS.search(leaf.path)]
        likely = [leaf for leaf in listed if _CHUNK_LISTS.search(leaf.path)]
        named = [leaf for leaf in likely if leaf.key in _CHUNK_KEYS]
        prose = [leaf for leaf in likely or listed if leaf.length >= _SHORTEST_PROSE]
        return _longest(named or prose or [leaf for leaf in likely if leaf.path.endswith("[]")])

    def ids(self, chunks: str) -> str | None:
        parent = "".join(chunks.rpartition("[]")[:2])
        beside = [leaf for leaf in self._leaves if leaf.path.startswith(f"{parent}.") and leaf.values[0] is not None]
        return next((leaf.path for key in _ID_KEYS for leaf in beside if leaf.key == key), None)

    def query(self) -> str | None:
        return next((leaf.path for leaf in self._texts if _QUERY_KEY.search(leaf.key)), None)


def _longest(leaves: list[_Leaf]) -> str | None:
    return max(leaves, key=lambda leaf: leaf.length).path if leaves else None


def _walk(value: Any, path: str, key: str, depth: int) -> Iterator[tuple[str, str, Any]]:
    if not value or not isinstance(value, dict | list) or depth == _DEEPEST:
        yield path, key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            step = name if name.isascii() and name.isidentifier() else json.dumps(name)
            yield from _walk(item, f"{path}.{step}" if path else step, name, depth + 1)
    elif key == "choices":
        yield from _walk(value[0], f"{path}[0]", key, depth + 1)
    else:
        for item in value:
            yield from _walk(item, f"{path}[]", key, depth + 1)
