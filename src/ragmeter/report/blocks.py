"""Sentences and tables that are laid out once, and shown in the terminal or as Markdown."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ragmeter.report.markdown import escape, table


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: tuple[int, ...] = ()


Block = str | Table


def as_markdown(headline: str, blocks: Iterable[Block]) -> str:
    parts = [escape(block) if isinstance(block, str) else table(block.columns, block.rows) for block in blocks]
    return "\n\n".join([f"### {escape(headline)}", *parts]) + "\n"
