import csv

import openpyxl
import pytest


def corrected(ragmeter):
    return ragmeter("show", "latest", "--json").json["corrected_pass_rates"].get("faithfulness")


def fill(path, verdicts):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row, verdict in zip(rows, verdicts, strict=False):
        row["verdict"] = verdict
    # As a German spreadsheet would save it, after sorting.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(reversed(rows))


def test_labelling_goes_on_where_it_stopped_with_skip_undo_and_quit(score, answers, label, order, stored):
    ids = [row.case.id for row in order(score(answers(12)))]
    assert ids != [f"q{number}" for number in range(12)]
    assert "3 to go" in label(["u", "y", "what?", "", "Y", "u", "no", "s", "q", "y"], "--size", 6).out
    assert stored() == dict(zip(ids, ["pass", "fail", "skip"], strict=False))
    ran = label(["u", "n", "y", "y", "y", "u", "n", ""], "--size", 6, "--json")
    assert stored() == dict(zip(ids, ["pass", "fail", "fail", "pass", "pass", "fail"], strict=False))
    assert ran.json["labels"] == [{"metric": "faithfulness", "labeller": "person", "pass": 3, "fail": 3, "skip": 0}]


def test_each_verdict_is_saved_before_the_next_is_asked_for(score, answers, ragmeter, monkeypatch, stored):
    class Dying:
        lines = ["y\n"]

        def readline(self):
            if not self.lines:
                raise SystemExit(9)
            return self.lines.pop()

    score(answers(3))
    monkeypatch.setattr("sys.stdin", Dying())
    assert ragmeter("label", "latest").code == 9
    assert list(stored().values()) == ["pass"]


def test_the_labeller_sees_the_row_as_text_and_nothing_of_the_judge(score, answers, label):
    case = answers(1, reference=lambda n: "The true price.")[0] | {
        "response": "[red]Free[/red] \x1b[2J\nQuestion",
        "history": [{"role": "user", "content": "Hello there"}],
    }
    score([case], "faithfulness,answer_correctness")
    said = label([]).out
    for text in (
        "What does item 0 cost",
        "user: Hello there",
        "Item 0 costs 0.",
        "[red]Free[/red] \\x1b[2J\n│ Question",
    ):
        assert text in said
    for hidden in ("\x1b", "absent", "0.0", "claims of", "The true price."):
        assert hidden not in said
    assert "The true price." in label([], "--metric", "answer_correctness").out
    assert "Did you mean `faithfulness`" in label([], "--metric", "faithfullness").err


def test_a_labelled_run_is_calibrated_without_a_call(score, answers, label, order, ragmeter, judge, write_profile):
    rows, calls = order(score(answers(30))), judge.chat_calls
    label(["y" if row.scores["faithfulness"].value else "n" for row in rows[:20]] + ["s"])
    for arguments in ((), ("--profile", write_profile())):
        ran = ragmeter("calibrate", "latest", *arguments, "--json")
        found = ran.json["judges"][0]["metrics"]["faithfulness"]
        assert (ran.code, found["labels"], found["agreement"], judge.chat_calls) == (0, 20, 1, calls)
    assert "skipped 1 row" in ran.json["notes"][0]


def test_show_corrects_a_lenient_judge(score, answers, label, ragmeter):
    score(answers(40, passes=lambda n: True))
    assert corrected(ragmeter) is None
    label(["y", "n"] * 10)
    found = corrected(ragmeter)
    assert (found["judge_rate"], found["rate"], found["labels"]) == (1, 0.5, 20)
    assert found["ci"][0] < 0.5 < found["ci"][1] < 0.8
    assert "Corrected pass rate on faithfulness: 0.500" in ragmeter("show", "latest").out


def test_a_files_own_labels_measure_the_judge_but_correct_nothing(score, answers, ragmeter):
    score(answers(20, label=lambda n: n % 2))
    assert ragmeter("calibrate", "latest").code == 0
    assert corrected(ragmeter) is None


def test_a_models_labels_are_kept_apart_from_peoples(score, answers, label, ragmeter):
    score(answers(12))
    assert "by a model, not by people" in label(["y"] * 10, "--by-model").out
    assert ragmeter("calibrate", "latest", "--json").json["labeller"] == "model"
    assert "1 of 12" in label(["n"]).out
    for flags, labeller, labels in (((), "person", 1), (("--by-model",), "model", 10)):
        found = ragmeter("calibrate", "latest", *flags, "--json").json
        assert (found["labeller"], found["judges"][0]["metrics"]["faithfulness"]["labels"]) == (labeller, labels)


def test_a_sheet_is_read_back_after_sorting_and_saving(score, answers, label, order, stored, tmp_path):
    ids, sheet = [row.case.id for row in order(score(answers(8)))], tmp_path / "sheet.csv"
    label([], "--out", sheet, "--size", 6)
    assert sheet.read_text().splitlines()[0] == '"verdict","to decide","question","answer","chunk 1","key"'
    assert "no verdict yet" in label([], "--read", sheet).err
    fill(sheet, ["Yes", "0", "skip", "", "FAIL"])
    assert label([], "--read", sheet).code == 0
    assert stored() == {ids[0]: "pass", ids[1]: "fail", ids[2]: "skip", ids[4]: "fail"}
    assert "exists" in label([], "--out", sheet).err


def test_a_workbook_holds_no_formula_and_remembers_that_it_is_a_models(score, answers, label, tmp_path):
    score(answers(2, response=lambda n: "=1+1"))
    label([], "--out", sheet := tmp_path / "sheet.xlsx", "--by-model")
    book = openpyxl.load_workbook(sheet)
    assert (book.active["D2"].value, book.active["D2"].data_type) == ("=1+1", "s")
    book.active["A2"], book.active["A3"] = True, 0
    book.save(sheet)
    assert label([], "--read", sheet, "--json").json["labels"] == [
        {"metric": "faithfulness", "labeller": "model", "pass": 1, "fail": 1, "skip": 0}
    ]


@pytest.mark.parametrize("verdict", ["maybe", "3", "0.5"])
def test_a_sheet_with_an_unclear_verdict_stores_nothing(score, answers, label, stored, tmp_path, verdict):
    score(answers(2))
    label([], "--out", sheet := tmp_path / "sheet.csv")
    fill(sheet, [verdict, "yes"])
    assert f"sheet.csv, row 3: `{verdict}` is no verdict" in label([], "--read", sheet).err
    assert stored() == {}


def test_another_runs_sheet_is_refused(score, answers, label, tmp_path):
    score(answers(2))
    label([], "--out", sheet := tmp_path / "sheet.csv")
    fill(sheet, ["yes"])
    score(answers(2))
    assert "is no row of run" in label([], "--read", sheet).err


def test_labels_on_a_metric_that_the_run_lacks_are_named_and_left_out(score, answers, ragmeter):
    score(answers(20, labels=lambda n: {"faithfulness": n % 2, "answer_relevancy": 1}))
    ran = ragmeter("calibrate", "latest")
    assert (ran.code, "did not score answer_relevancy" in ran.out) == (0, True)
