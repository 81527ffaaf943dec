"""`drift --file` and `import`."""

import json

import pytest

SERIES = [0.84, 0.86, 0.85, 0.83, 0.87, 0.85, 0.84, 0.86, 0.85, 0.84, 0.85, 0.86, 0.84, 0.85, 0.83, 0.71, 0.69, 0.72]


@pytest.fixture
def series(tmp_path):
    def write(values, **others):
        lines = ({"date": f"2025-01-{day:02}", "overall": value} | others for day, value in enumerate(values, 1))
        (tmp_path / "series.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / "series.jsonl"

    return write


def test_the_worked_series_alarms_under_both_rules(ragmeter, series):
    path = series(SERIES, faithfulness=0.9)
    ran = ragmeter("drift", "--file", path, "--rule", "sigma", "--json")
    levels = [ran.json["metrics"]["overall"][name] for name in ("baseline", "threshold", "recent")]
    assert (ran.code, levels) == (1, pytest.approx([0.849, 0.817, 0.707], abs=5e-4))
    assert "Drift since run 16 of 2025-01-16, in overall." in ragmeter("drift", "--file", path).out
    assert ragmeter("drift", "--file", path, "--metric", "faithfulness").code == 0
    assert ragmeter("drift", "--file", path, "--metric", "faith").code == 2


def test_too_little_history_is_said_and_is_no_alarm(ragmeter, series):
    ran = ragmeter("drift", "--file", series([0.9, 0.9, 0.1]), "--json")
    assert (ran.code, ran.json["alarm"], ran.json["metrics"]["overall"]["baseline"]) == (0, False, None)
    assert "12 more runs" in ran.json["message"]


def test_an_episode_keeps_its_identity_until_it_clears(ragmeter, series):
    nights = [SERIES[:16], SERIES, SERIES + [0.85] * 3, SERIES + [0.85] * 3 + [0.6]]
    first, same, none, second = (ragmeter("drift", "--file", series(v), "--json").json["episode"] for v in nights)
    assert (same, none) == (first, None)
    assert second not in (first, None)


def test_a_series_is_imported_once_however_often_and_its_level_can_be_accepted(ragmeter, series, write_profile):
    profile = write_profile()
    assert "no run is in the series" in ragmeter("drift", "--profile", profile).out
    for values in (SERIES[:10], SERIES):
        ragmeter("import", series(values), "--profile", profile)
    ran = ragmeter("drift", "--profile", profile, "--json")
    assert (ran.code, ran.json["runs"], ran.json["since"]["number"]) == (1, 18, 16)
    assert ragmeter("show", "latest").code == 0
    assert "imported as means" in ragmeter("baseline", "latest").err
    accepted = ragmeter("drift", "--profile", profile, "--accept", "--json")
    assert (accepted.code, accepted.json["metrics"]["overall"]["runs_needed"]) == (0, 14)


def test_imported_results_are_a_run_like_any_other(ragmeter, tmp_path):
    path = tmp_path / "old.csv"
    path.write_text("question,answer,faithfulness\nWhy?,Because.,1\nWhy?,No idea.,0\nHow?,So.,\n")
    run_id = ragmeter("import", path, "--label", "old", "--json").json["run_id"]
    ragmeter("import", path, "--label", "old")
    assert [run["run_id"] for run in ragmeter("runs", "--json").json["runs"]] == [run_id]
    faithfulness = ragmeter("show", "old", "--json").json["metrics"]["faithfulness"]
    assert (faithfulness["mean"], faithfulness["scored"], faithfulness["failed"]) == (0.5, 2, 1)
    assert ragmeter("compare", "old", path, "--json").json["metrics"]["faithfulness"]["ties"] == 1


def test_drift_needs_a_source(ragmeter):
    assert ragmeter("drift").code == 2
