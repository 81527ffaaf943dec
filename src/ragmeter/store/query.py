"""Runs a user's own SQL."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import duckdb

from ragmeter.errors import InputError
from ragmeter.store.database import Database

_VIEWS = "SELECT view_name FROM duckdb_views() WHERE NOT internal AND schema_name = 'main' ORDER BY 1"


def run_query(db: Database, query: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns' names, made distinct, and the rows."""
    try:
        if not db.extract_statements(query):
            raise InputError("The query is empty. Try: SELECT * FROM metrics")
        rows = _fetch(db, query)
        names = [column[0] for column in db.description or ()]
    except duckdb.Error as error:
        views = ", ".join(name for (name,) in db.cursor().execute(_VIEWS).fetchall())
        raise InputError(f"{str(error).strip()}\nThe results can only be read, through these views: {views}.") from None
    seen: Counter[str] = Counter()
    columns = []
    for name in names:
        columns.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return columns, rows


def _fetch(db: Database, query: str) -> list[tuple[Any, ...]]:
    """On another thread, since DuckDB can keep this one from seeing Ctrl-C for as long as the query takes."""
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(lambda: db.execute(query).fetchall())
        try:
            return fetching.result()
        finally:
            while not fetching.done():
                db.interrupt()
                wait([fetching], timeout=0.1)
