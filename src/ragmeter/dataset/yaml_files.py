"""YAML, read from the parser's events so that text stays text: `007`, `no`, `1.10` and `12:30` are not converted."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ragmeter.dataset.json_files import read_document
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.dataset.table import MAX_DEPTH, TOO_DEEP, Table, check_size
from ragmeter.errors import InputError

_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, ".nan": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NO_KEY = object()
# What one value costs in memory beside its text. An alias counts in full, or a small file could unfold without end.
_VALUE_BYTES = 100


@dataclass
class _Open:
    """A list or a mapping whose end has not come yet."""

    value: Any
    anchor: str | None = None
    size_before: int = 0
    key: Any = _NO_KEY
    own_keys: set[Any] = field(default_factory=set)


def read_yaml(name: str, text: str, settings: ReadingSettings) -> Table:
    try:
        documents = [document for document in _documents(name, text) if document is not None]
    except yaml.YAMLError as error:
        place = _place(name, getattr(error, "problem_mark", None))
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise InputError(
            f"{place}: not valid YAML ({cause}). Indent with spaces, and quote text that holds `: `."
        ) from None
    if all(isinstance(document, list) for document in documents):
        return read_document(name, [item for document in documents for item in document], settings)
    return read_document(name, documents[0] if len(documents) == 1 else documents, settings)


def _place(name: str, mark: Any) -> str:
    return f"{name}, line {mark.line + 1}" if mark else name


def _documents(name: str, text: str) -> list[Any]:
    stack = [_Open([])]
    anchors: dict[str | None, tuple[Any, int]] = {}
    size = 0
    for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        try:
            if isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > MAX_DEPTH:
                    raise ValueError(TOO_DEEP)
                stack.append(_Open({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor, size))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                closed = stack.pop()
                size += _VALUE_BYTES
                value, _ = anchors[closed.anchor] = closed.value, size - closed.size_before
            elif isinstance(event, yaml.ScalarEvent):
                value, own_size = anchors[event.anchor] = _scalar(event), len(event.value) + _VALUE_BYTES
                size += own_size
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise ValueError(f"`*{event.anchor}` refers to nothing above it. Put such text in quotes")
                value, own_size = anchors[event.anchor]
                size += own_size
            else:
                continue
            _add(stack[-1], value)
        except ValueError as error:
            raise InputError(f"{_place(name, event.start_mark)}: {error}.") from None
        check_size(name, size)
    documents: list[Any] = stack[0].value
    return documents


def _scalar(event: yaml.ScalarEvent) -> Any:
    if (event.tag and not event.tag.startswith("tag:yaml.org,2002:")) or "python/" in (event.tag or ""):
        raise ValueError(f"the tag `{event.tag}` is not read. Delete it, or put the text in quotes")
    if event.style or (event.tag or "").endswith(":str"):
        return event.value
    return int(event.value) if _INTEGER.fullmatch(event.value) else _WORDS.get(event.value, event.value)


def _add(parent: _Open, value: Any) -> None:
    if isinstance(parent.value, list):
        parent.value.append(value)
    elif parent.key is _NO_KEY:
        if isinstance(value, list | dict):
            raise ValueError("a key is not text. Put text that starts with a brace in quotes")
        if value in parent.own_keys:
            raise ValueError(f"the key `{value}` comes twice. If a new row starts here, put `- ` before it")
        parent.key = value
    else:
        if parent.key == "<<":
            for defaults in value if isinstance(value, list) else [value]:
                if not isinstance(defaults, dict):
                    raise ValueError("`<<` is not followed by a mapping. Fix it")
                parent.value = defaults | parent.value
        else:
            parent.value[parent.key] = value
            parent.own_keys.add(parent.key)
        parent.key = _NO_KEY
