"""What a release stored must open, whole, in every later one.

Each archive has a home as that release left it, with an unfinished run and results in the spool, and beside it what
that release showed of them. Never rewrite one. A new release adds its home with make_fixtures.py.
"""

import json
import zipfile
from pathlib import Path

import pytest
from compatibility.project import differences


def answers_kept(ragmeter, folder, label):
    """How many questions a resumed run would not ask again. A dry run sends nothing to the addresses."""
    was = ragmeter("show", label, "--json").json["provenance"]["profile"]
    assert ragmeter("export", "base", "--out", folder / "golden.jsonl").code == 0  # the same questions
    (profile := folder / "bot.toml").write_text(
        f'dataset = "golden.jsonl"\n[sut]\nbase_url = "{was["sut"]["base_url"]}"\n'
        + "".join(
            f'[{name}]\nbase_url = "{was[name]["base_url"]}"\nmodel = "rules"\n' for name in ("judge", "embeddings")
        )
    )
    estimate = ragmeter("run", "--profile", profile, "--label", label, "--resume", "--dry-run", "--json").json
    return estimate["rows"] - estimate["sut_requests"]


@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("homes").glob("*.zip")), ids=lambda path: path.stem)
def test_a_released_home_opens_whole(ragmeter, home, tmp_path, archive):
    with zipfile.ZipFile(archive) as released:
        released.extractall(home.parent)
    expected = json.loads((tmp_path / "expected.json").read_text())
    for run_id, shown in expected["shown"].items():
        assert differences(ragmeter("show", run_id, "--json").json, shown) == [], shown["label"]
    for view, lines in expected["lines"].items():
        assert ragmeter("sql", f"SELECT count(*) AS lines FROM {view}", "--json").json["rows"] == [{"lines": lines}]
    assert answers_kept(ragmeter, tmp_path, "cut-short") == 2
    assert ragmeter("report", "night", "--out", tmp_path / "report.html").code == 0
