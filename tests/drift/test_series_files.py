"""`drift --file` and `import`."""

import json
import os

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


@pytest.mark.parametrize("numbered", [False, True])
def test_a_second_file_of_the_same_name_adds_to_the_series(ragmeter, write_profile, tmp_path, numbered):
    profile, path = write_profile(), tmp_path / "means.jsonl"
    for level in (0.85, 0.7, 0.85):  # the first again, which must stay where it is
        lines = ({"overall": level + day % 2 / 100} | ({"run": day} if numbered else {}) for day in range(20))
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        ragmeter("import", path, "--profile", profile)
    found = ragmeter("drift", "--profile", profile, "--json").json
    assert (found["runs"], found["alarm"], found["since"]["number"]) == (40, True, 21)


def test_each_nights_results_join_the_series_once_though_they_are_the_same(ragmeter, tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("question,faithfulness\nWhy?,1\n")
    for written in (1000, 2000, 2000, 3000):
        os.utime(path, (written, written))
        ragmeter("import", path, "--monitor")
    assert len(ragmeter("runs", "--json").json["runs"]) == 3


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


def test_a_metric_may_be_named_as_the_file_names_it(ragmeter, series):
    path = series(SERIES, Faithfulness=0.9, no_pii=0.9)
    ran = ragmeter("drift", "--file", path, "--metric", "Faithfulness,no_pii", "--json")
    assert (ran.code, list(ran.json["metrics"])) == (0, ["faithfulness", "no_pii"])


def test_a_line_for_each_question_is_no_series(ragmeter, tmp_path):
    (tmp_path / "results.csv").write_text("question,overall\n" + "".join(f"Why {n}?,0.5\n" for n in range(20)))
    ran = ragmeter("drift", "--file", tmp_path / "results.csv")
    assert ran.code == 2
    assert "a line for each question" in " ".join(ran.err.split())


def test_lines_of_one_run_are_pointed_out(ragmeter, series):
    notes = ragmeter("drift", "--file", series(SERIES, run_id="a"), "--json").json["notes"]
    assert notes == ["Some lines have the same `run_id`. Each line counts as a run of its own."]


def test_ids_with_a_day_each_are_imported_as_runs(ragmeter, tmp_path, write_profile):
    lines = (f"r{day},2025-01-{day:02},{value}\n" for day, value in enumerate(SERIES, 1))
    (tmp_path / "past.csv").write_text("id,date,overall\n" + "".join(lines))
    profile = write_profile()
    assert len(ragmeter("import", tmp_path / "past.csv", "--profile", profile, "--json").json["run_ids"]) == 18
    assert ragmeter("drift", "--profile", profile).code == 1
    unscored = ragmeter("drift", "--profile", profile, "--metric", "faithfulness", "--json").json
    assert unscored["message"] == "Nothing was tested: the latest run has no scores for faithfulness."
