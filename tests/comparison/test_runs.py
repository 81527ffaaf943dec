"""`compare`, `baseline` and `gate` on stored runs."""

import pytest

from doubles.shop import Shop, evaluate, golden
from ragmeter.store.comparisons import stored_comparison
from ragmeter.store.store import Store

ALL, HARD = range(30), range(12)


@pytest.fixture
def shop():
    with Shop() as server:
        server.misses = HARD
        yield server


@pytest.fixture
def profile(write_profile, shop):
    path = write_profile(golden(30), shop)
    evaluate(path, label="base")
    return path


def test_a_fix_ships_against_the_run_and_against_its_export_and_is_stored(ragmeter, profile, shop, tmp_path):
    shop.misses = ()
    fixed = evaluate(profile)
    ran = ragmeter("compare", "base", "latest", "--json")
    assert (ran.code, ran.json["metrics"]["context_recall"]["difference"]) == (0, pytest.approx(0.4))
    with Store().reading() as db:
        assert stored_comparison(db, fixed.run_id).model_dump(mode="json") == ran.json
    query = "SELECT verdict, wins FROM comparisons JOIN comparison_metrics USING (comparison_id) WHERE role = 'primary'"
    assert ragmeter("sql", query, "--json").json["rows"] == [{"verdict": "ship", "wins": 12}]
    ragmeter("export", "base", "--out", tmp_path / "base.csv")
    assert ragmeter("compare", tmp_path / "base.csv", "latest", "--json").json["metrics"] == ran.json["metrics"]


@pytest.mark.parametrize(("fault", "where"), [("errors", HARD), ("declines", HARD), ("hides", HARD), ("hides", ALL)])
def test_dodging_the_hard_questions_does_not_ship(ragmeter, profile, shop, fault, where):
    setattr(shop, fault, where)
    evaluate(profile)
    for policy in ("improve", "no-regression"):
        assert ragmeter("compare", "base", "latest", "--policy", policy).code in (1, 3)


def test_a_failure_is_the_worst_score_and_many_keep_even_a_gain_from_shipping(ragmeter, profile, shop):
    shop.misses, shop.errors = (), range(3)
    evaluate(profile)
    found = ragmeter("compare", "base", "latest", "--json").json
    assert (found["metrics"]["context_recall"]["n"], found["metrics"]["context_recall"]["candidate"]) == (30, 0.9)
    assert found["verdict"] == "inconclusive"


def test_runs_of_two_judges_compare_only_once_judged_alike_and_the_system_is_not_asked(ragmeter, profile, shop):
    profile.write_text(profile.read_text().replace('"rules"', '"newer"'))
    evaluate(profile, label="new")
    asked = len(shop.questions)
    refused = ragmeter("compare", "base", "new")
    assert (refused.code, "another judge" in refused.err, "--rejudge" in refused.err) == (2, True, True)
    found = ragmeter("compare", "base", "new", "--rejudge", "--json").json
    assert ragmeter("runs", "--json").json["runs"][0]["label"] == "new"
    assert (found["metrics"]["overall"]["ties"], len(shop.questions)) == (30, asked)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
def test_an_export_of_another_judge_is_refused_until_it_is_judged_again(ragmeter, profile, shop, tmp_path, suffix):
    old, new, again = (tmp_path / f"{name}.{suffix}" for name in ("old", "new", "again"))
    ragmeter("export", "base", "--out", old)
    profile.write_text(profile.read_text().replace('"rules"', '"newer"'))
    asked = len(shop.questions)
    refused = ragmeter("gate", "--profile", profile, "--baseline", old)
    assert (refused.code, "different judges" in refused.err, len(shop.questions)) == (2, True, asked)
    assert ragmeter("import", old, "--profile", profile, "--same-judge").code == 2
    ragmeter("import", old, "--profile", profile, "--label", "imported")
    assert "different judges" in ragmeter("gate", "--profile", profile, "--baseline", "imported").err
    evaluate(profile, label="new")
    assert ragmeter("compare", "imported", "new").code == 2
    ragmeter("export", "new", "--out", new)
    assert [ragmeter("compare", *sides).code for sides in [(old, new), (old, "new"), ("new", old)]] == [2, 2, 2]
    (tmp_path / "printed.json").write_text(ragmeter("score", old, "--profile", profile, "--out", again, "--json").out)
    assert [ragmeter("compare", file, tmp_path / "printed.json").code == 2 for file in (old, new)] == [True, False]
    found = ragmeter("compare", again, new, "--json").json
    assert found["metrics"]["overall"]["ties"] == 30
    assert not any("what made them" in note for note in found["notes"])


def test_an_export_compares_with_the_same_judge_at_another_address(ragmeter, profile, tmp_path):
    ragmeter("export", "base", "--out", tmp_path / "base.jsonl")
    profile.write_text(profile.read_text().replace("127.0.0.1", "localhost"))
    evaluate(profile, label="moved")
    assert ragmeter("compare", "base", "moved").code == 2
    assert ragmeter("compare", tmp_path / "base.jsonl", "moved", "--json").json["metrics"]["overall"]["ties"] == 30


def test_other_weights_do_not_compare(ragmeter, profile):
    profile.write_text(profile.read_text() + "[scoring.weights]\nfaithfulness = 1")
    evaluate(profile)
    assert "other weights" in ragmeter("compare", "base", "latest").err


def test_the_gate_refuses_before_any_call(ragmeter, profile, shop, judge):
    calls, written = (len(shop.requests), len(judge.requests)), profile.read_text()
    assert "No baseline is pinned" in ragmeter("gate", "--profile", profile).err
    ragmeter("baseline", "base")
    for text, words in [
        (written.replace('"rules"', '"newer"'), "--rejudge"),
        (written + "[gate.floors]\nmrr = 1", "mrr"),
    ]:
        profile.write_text(text)
        ran = ragmeter("gate", "--profile", profile)
        assert (ran.code, words in ran.err) == (2, True)
    assert (len(shop.requests), len(judge.requests)) == calls


@pytest.mark.usefixtures("prefect_url")
def test_the_gate_exits_by_verdict_and_run_only_reports_it(ragmeter, profile, shop, tmp_path):
    ragmeter("baseline", "base")
    shop.misses = ALL
    ran = ragmeter("run", "--profile", profile, "--json")
    assert (ran.code, ran.json["comparison"]["verdict"]) == (0, "shelve")
    profile.write_text(profile.read_text().replace('"rules"', '"newer"'))
    flags = ("--rejudge", "--policy", "no-regression", "--summary", tmp_path / "pr.md", "--json")
    ran = ragmeter("gate", "--profile", profile, *flags)
    assert (ran.code, ran.json["verdict"], ran.json["policy"]) == (1, "shelve", "no-regression")
    assert "| context_recall | 30 | 0.600 | 0.000 |" in (tmp_path / "pr.md").read_text()


@pytest.mark.usefixtures("prefect_url")
def test_the_comparison_flow_runs_profiles_on_the_first_ones_golden_set(ragmeter, write_profile, shop):
    with Shop() as better:
        profiles = write_profile(golden(24), shop), write_profile([], better, name="better", top="repeats = 2")
        ran = ragmeter("compare", *profiles, "--json")
    assert (ran.code, ran.json["metrics"]["overall"]["n"], len(better.questions)) == (0, 24, 48)


def test_profiles_with_different_judges_are_refused_before_any_question(ragmeter, write_profile, shop):
    ran = ragmeter("compare", write_profile(golden(5), shop), write_profile([], shop, name="b", more="temperature = 1"))
    assert (ran.code, "another judge" in ran.err, shop.questions) == (2, True, [])


def test_a_run_knows_its_metrics_direction_better_than_a_file(ragmeter, write_profile, shop, tmp_path):
    (tmp_path / "own.py").write_text("def bias(row):\n    return 1.0\n")
    own = {"top": 'metrics = ["bias"]', "more": '[custom.bias]\nfunction = "own.py:bias"'}
    evaluate(write_profile(golden(30), shop, **own))
    (tmp_path / "old.csv").write_text("id,bias\n" + "".join(f"{case['id']},0.2\n" for case in golden(30)))
    assert ragmeter("compare", tmp_path / "old.csv", "latest", "--metric", "bias", "--json").json["verdict"] == "ship"


def test_a_judge_whose_header_was_not_stored_is_not_rebuilt_from_a_run(ragmeter, profile):
    profile.write_text(profile.read_text().replace('"rules"', '"newer"\nheaders = { api-key = "hush" }'))
    evaluate(profile, label="new")
    refused = ragmeter("compare", "base", "new", "--rejudge")
    assert (refused.code, "--profile" in refused.err) == (2, True)


def own_metric(tmp_path, name, body, more=""):
    (tmp_path / "own.py").write_text(f"def {name}(row):\n    return {body}\n")
    return f'[custom.{name}]\nfunction = "own.py:{name}"\n{more}'


def both_ways(ragmeter, tmp_path, *flags):
    """The verdicts on the runs `old` and `new`, and on their exports."""
    files = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for file in files:
        ragmeter("export", file.stem, "--out", file)
    return [ragmeter("compare", *sides, *flags, "--json").json for sides in (("old", "new"), files)]


@pytest.mark.parametrize("lower", [False, True])
def test_declining_is_no_gain_in_a_metric_of_ones_own(ragmeter, write_profile, shop, tmp_path, lower):
    own = own_metric(tmp_path, "brief", f"(len(row['response']) < 15) != {lower}", f"lower_is_better = {lower}".lower())
    profile, shop.misses = write_profile(golden(30), shop, more=f"{own}\n[gate]\nguardrails = []"), ()
    evaluate(profile, label="old")
    shop.declines = HARD
    evaluate(profile, label="new")
    for found in both_ways(ragmeter, tmp_path, "--metric", "brief", "--profile", profile):
        assert (found["metrics"]["brief"]["wins"], found["verdict"]) == (12, "inconclusive")
        assert "declined" in found["reason"]


def test_an_export_knows_that_lower_is_better(ragmeter, write_profile, shop, tmp_path):
    own = own_metric(tmp_path, "waffle", "'nine' in row['response']", "lower_is_better = true")
    profile = write_profile(golden(30), shop, more=own)
    evaluate(profile, label="old")
    shop.misses = ()
    evaluate(profile, label="new")
    assert [found["verdict"] for found in both_ways(ragmeter, tmp_path, "--metric", "waffle")] == ["ship", "ship"]
    imported = [ragmeter("import", tmp_path / f"{name}.csv", "--json").json["run_id"] for name in ("old", "new")]
    assert ragmeter("compare", *imported, "--metric", "waffle").code == 0


@pytest.mark.parametrize(
    ("fault", "metrics", "verdicts"),
    [
        ("misses", ("context_recall", "context_utilization"), [1, 0]),
        ("declines", ("faithfulness", "noise_sensitivity", "self_knowledge"), [1, 0]),
        ("declines", ("context_recall", "noise_sensitivity"), [3, 3]),
    ],
)
def test_a_metric_that_lapses_bars_no_verdict_if_another_scores_the_lapse(
    ragmeter, write_profile, shop, fault, metrics, verdicts
):
    profile, shop.misses = write_profile(golden(90), shop), ()
    evaluate(profile, label="good", metrics=metrics)
    setattr(shop, fault, range(30))
    evaluate(profile, label="bad", metrics=metrics)
    assert [ragmeter("compare", *sides).code for sides in (("good", "bad"), ("bad", "good"))] == verdicts


def test_the_json_of_a_compared_run_is_a_result_file(ragmeter, profile, shop, tmp_path):
    shop.misses = ()
    evaluate(profile, label="new")
    ragmeter("compare", "base", "new")
    (tmp_path / "new.json").write_text(ragmeter("show", "new", "--json").out)
    assert ragmeter("compare", "base", tmp_path / "new.json").code == 0


def test_an_earlier_judges_scores_do_not_outlive_judging_again(ragmeter, profile, tmp_path):
    evaluate(profile, label="wide", metrics=("faithfulness", "noise_sensitivity", "mrr"))
    ragmeter("export", "wide", "--out", tmp_path / "old.csv")
    again = tmp_path / "again.csv"
    ragmeter("score", tmp_path / "old.csv", "--profile", profile, "--metrics", "faithfulness,mrr", "--out", again)
    assert set(ragmeter("compare", again, again, "--json").json["metrics"]) == {"overall", "faithfulness", "mrr"}


def test_a_gate_with_no_primary_is_refused_before_any_question(ragmeter, write_profile, shop):
    profile = write_profile(golden(5), shop, top='metrics = ["mrr", "ndcg@5"]')
    evaluate(profile, label="base")
    refused = ragmeter("gate", "--profile", profile, "--baseline", "base")
    assert (refused.code, "under [gate]" in " ".join(refused.err.split()), len(shop.questions)) == (2, True, 5)
