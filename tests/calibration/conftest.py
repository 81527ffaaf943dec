import io
import json

import pytest

from ragmeter.calibration.labels import draw
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store


@pytest.fixture
def answers():
    """Recorded answers. The loopback judge scores faithfulness 1 where `passes` says so, and else 0."""

    def make(size, passes=lambda number: number % 2, label=None, **fields):
        return [
            {
                "id": f"q{number}",
                "user_input": f"What does item {number} cost",
                "response": f"Item {number} costs {number if passes(number) else 'nothing'}.",
                "retrieved_contexts": [f"Item {number} costs {number}."],
            }
            | ({"labels": {"faithfulness": int(label(number))}} if label else {})
            | {name: value(number) for name, value in fields.items()}
            for number in range(size)
        ]

    return make


@pytest.fixture
def calibrate(ragmeter, write_profile):
    def run(cases, *arguments, **profile):
        path = write_profile(cases, **profile)
        return ragmeter("calibrate", path.with_suffix(".jsonl"), "--profile", path, *arguments)

    return run


@pytest.fixture
def score(ragmeter, write_profile):
    def run(cases, metrics="faithfulness", **profile):
        path = write_profile(cases, **profile)
        return ragmeter("score", path.with_suffix(".jsonl"), "--profile", path, "--metrics", metrics, "--json").json

    return run


@pytest.fixture
def label(ragmeter, monkeypatch):
    """Types a line for each reply."""

    def run(replies, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{reply}\n" for reply in replies)))
        return ragmeter("label", "latest", *arguments)

    return run


@pytest.fixture
def order():
    def drawn(run):
        with Store().reading() as db:
            return draw(run["run_id"], read_rows(db, run["run_id"]), "faithfulness")

    return drawn


@pytest.fixture
def stored(ragmeter):
    def labels():
        rows = json.loads(ragmeter("sql", "SELECT case_id, verdict FROM labels", "--json").out)["rows"]
        return {row["case_id"]: row["verdict"] for row in rows}

    return labels
