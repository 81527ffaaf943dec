"""What a release stored must open, whole, in every later one.

Each archive has a home as that release left it, with an unfinished run and results in the spool, and beside it what
that release showed of them. Add one when a release changes a stored format, and never rewrite one.
"""

import json
import zipfile
from pathlib import Path

import pytest

from ragmeter.run.journal import Journal


def holds(now, then):
    """A later release may add fields, and reword its notes."""
    if isinstance(then, dict):
        return all(key == "notes" or (key in now and holds(now[key], value)) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("homes").glob("*.zip")), ids=lambda path: path.stem)
def test_a_released_home_opens_whole(ragmeter, home, tmp_path, archive):
    with zipfile.ZipFile(archive) as released:
        released.extractall(home.parent)
    expected = json.loads((tmp_path / "expected.json").read_text())
    for run_id, shown in expected["shown"].items():
        assert holds(ragmeter("show", run_id, "--json").json, shown), shown["label"]
    for view, lines in expected["lines"].items():
        assert ragmeter("sql", f"SELECT count(*) AS lines FROM {view}", "--json").json["rows"] == [{"lines": lines}]
    assert [len(Journal(path).answers) for path in home.glob("unfinished/*/journal.jsonl")] == [2]
    assert ragmeter("report", "night", "--out", tmp_path / "report.html").code == 0
