import json

import pytest
import typer
from typer.testing import CliRunner

from doubles.http import Reply
from doubles.judge import JudgeServer
from doubles.sut import SutServer
from ragmeter.cli.check import check
from ragmeter.errors import InputError

app = typer.Typer()
app.command()(check)

GOLDEN = """question,truth,expected_ids,answerable,owner
Who wins in 2050?,,,no,
How long is delivery?,Two days.,d1,,Sales
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "golden.csv").write_text(GOLDEN)
    return tmp_path


@pytest.fixture
def judged():
    with JudgeServer() as judge:
        yield "".join(f'[{part}]\nbase_url = "{judge.base_url}"\nmodel = "m"\n' for part in ("judge", "embeddings"))


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_sound_set_passes_and_its_json_shows_how_it_was_read():
    done = run("--dataset", "golden.csv", "--json")
    printed = json.loads(done.stdout)
    assert (done.exit_code, printed["problems"], printed["findings"]) == (0, [], [])
    assert [(case["user_input"], case["reference"], case["expected_ids"]) for case in printed["cases"]] == [
        ("Who wins in 2050?", None, []),
        ("How long is delivery?", "Two days.", ["d1"]),
    ]
    assert (printed["columns"]["truth"], printed["columns"]["owner"]) == ("reference", None)
    assert (printed["precision"]["questions"], printed["precision"]["detectable_gain"]) == (2, None)


def test_every_problem_is_printed_with_its_row_and_the_exit_code_is_1(folder):
    (folder / "golden.csv").write_text(GOLDEN + ",Orphan,,,\nHow long is the delivery?,,,,\n")
    (folder / "corpus.jsonl").write_text('{"id": "d2", "text": "x"}\n{"id": "d3", "text": "y"}\n')
    arguments = ("--dataset", "golden.csv", "--corpus", "corpus.jsonl")
    done = run(*arguments)
    assert done.exit_code == 1
    for line in ("row 3: expects `d1`", "row 4: no question", "row 5: no reference", "row 5: nearly", "4 problems"):
        assert line in done.stdout
    assert json.loads(run(*arguments, "--json").stdout)["problems"][1] == {
        "row": 4,
        "kind": "missing_question",
        "message": "no question. Fill it in or delete the row.",
    }


def test_a_flag_maps_a_column():
    printed = json.loads(run("--dataset", "golden.csv", "--column", "category=Owner", "--json").stdout)
    assert printed["cases"][1]["category"] == "Sales"


def test_a_cell_cannot_steer_the_terminal(folder):
    # chardet takes a file for binary if over 1% of it is control characters.
    (folder / "golden.csv").write_text(f"question,[red]\x1b[2J\nWhy?,{'x' * 100}\n")
    assert "[red]\\x1b[2J" in run("--dataset", "golden.csv").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to check"),
        (("--dataset", "gone.csv"), "no such file"),
        (("--dataset", "golden.csv", "--column", "categry=owner"), "Did you mean `category`"),
    ],
)
def test_bad_input_is_an_error_and_no_problem(arguments, message):
    with pytest.raises(InputError, match=message):
        run(*arguments)


@pytest.mark.parametrize(
    ("answer", "level", "code"),
    [({"response": "Two days.", "retrieved_contexts": ["Two days."]}, "ok", 0), (Reply({}, 404), "down", 4)],
)
def test_a_profile_has_its_services_tried(folder, judged, answer, level, code):
    asked = []
    with SutServer(lambda question: asked.append(question) or answer) as sut:
        profile = f'dataset = "golden.csv"\n[sut]\nbase_url = "{sut.base_url}"\nmodel = "bot"\n{judged}'
        (folder / "p.toml").write_text(profile)
        done = run("--profile", "p.toml", "--json")
    findings = json.loads(done.stdout)["findings"]
    assert (done.exit_code, findings[0]["level"], asked) == (code, level, ["How long is delivery?"])
    assert {finding["subject"] for finding in findings} == {"sut", "judge", "embeddings"}


def test_a_profile_needs_no_golden_set_and_no_system(folder, judged):
    (folder / "p.toml").write_text(judged)
    done = run("--profile", "p.toml")
    assert (done.exit_code, done.stdout.split()[:2]) == (0, ["judge", "ok"])
    assert "nothing to score yet" in run("--profile", "p.toml", "--dataset", "golden.csv").stdout


def test_expected_documents_are_looked_up_in_the_profiles_index(folder, judged):
    (folder / "p.toml").write_text(f'dataset = "golden.csv"\n[index]\nids_file = "ids.txt"\n{judged}')
    unprobed = run("--profile", "p.toml")
    assert unprobed.exit_code == 0
    assert "not looked up" in unprobed.stdout
    assert "index.ids_file gave nothing" in unprobed.stdout
    (folder / "ids.txt").write_text("d2\n")
    problems = json.loads(run("--profile", "p.toml", "--json").stdout)["problems"]
    assert [(problem["row"], problem["kind"]) for problem in problems] == [(3, "missing_document")]
