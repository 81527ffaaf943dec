import csv
import json
from concurrent.futures import ThreadPoolExecutor

import duckdb
import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ragmeter.dataset.cases import load_dataset
from ragmeter.dataset.reading import read_table
from ragmeter.dataset.spreadsheets import escape, unescape
from ragmeter.dataset.writing import write_table
from ragmeter.errors import InputError
from ragmeter.models.rows import Answer, Case, Turn

RISKY = ["=1+1", "+1", "- item", "@sum", "{=1+1}", "'=1", "'+' joins", "a;=1+1", "<r>&</r>", "a\x1b_x000D_b"]
CASES = (
    *(
        Case(id=f"{n}", user_input=text, references=(text,), recorded=Answer(response=text))
        for n, text in enumerate(RISKY)
    ),
    Case(id="list", user_input="A list?", references=('["a", "b"]',), recorded=Answer(retrieved_contexts=())),
    Case(
        id="007",
        user_input='Größe "XL",\nbitte?',
        references=("a", "b"),
        expected_ids=("x,y",),
        category="NA",
        group="1/2",
        history=(Turn(role="user", content="Hi"),),
        answerable=False,
        labels={"faithfulness": 1},
        thresholds={"overall": 0.5},
        extra={'=odd "name"': "kept"},
        recorded=Answer(response="😀", retrieved_contexts=("a|b",), retrieved_ids=("1",), rephrased_query="q"),
    ),
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"])
def test_an_export_is_read_back_unchanged(tmp_path, suffix):
    path = tmp_path / "new" / f"it's [1]*{suffix}"
    write_table(path, (case.fields() for case in CASES))
    assert load_dataset(path).cases == CASES
    assert list(path.parent.iterdir()) == [path]


@given(st.text("'=+-@ \ta"))
@example("+' a")
@example("''+' a")
def test_escaping_is_safe_and_can_be_undone(text):
    assert not escape(text).lstrip(" ").startswith(("=", "+", "-", "@"))
    assert unescape(escape(text)) == text


def test_no_exported_text_is_a_formula_and_numbers_stay_numbers(tmp_path):
    records = [{"=text": text, "number": -0.5} for text in RISKY]
    write_table(tmp_path / "f.csv", records)
    write_table(tmp_path / "f.xlsx", records)
    with (tmp_path / "f.csv").open(newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert not any(text.startswith(("=", "+", "-", "@")) for text in texts)
    assert set(numbers[1:]) == {"-0.5"}
    sheet = openpyxl.load_workbook(tmp_path / "f.xlsx").active
    assert ({cell.data_type for cell in sheet["A"]}, sheet["B2"].value) == ({"s"}, -0.5)


def test_parquet_has_real_types(tmp_path):
    write_table(tmp_path / "f.parquet", [{"id": "2025-01-01", "v": 1, "ids": ["a"]}, {"id": "2025-01-02", "v": 0.5}])
    types = duckdb.read_parquet(str(tmp_path / "f.parquet")).types
    assert list(map(str, types)) == ["VARCHAR", "DOUBLE", "VARCHAR[]"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_appending_copes_with_new_columns(tmp_path, suffix):
    path = tmp_path / f"f{suffix}"
    write_table(path, [{"label": "=a", "mrr": "1"}], append=True)
    path.write_bytes(path.read_bytes().rstrip())
    write_table(path, [{"map": "0", "label": "b"}], append=True)
    assert [{name: cell for name, cell in row.cells.items() if cell} for row in read_table(path).rows] == [
        {"label": "=a", "mrr": "1"},
        {"label": "b", "map": "0"},
    ]


def test_appends_at_the_same_time_lose_no_line(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_table(tmp_path / "f.jsonl", [{"n": n}], append=True), range(8)))
    assert sorted(json.loads(line)["n"] for line in (tmp_path / "f.jsonl").read_text().splitlines()) == [*range(8)]


@pytest.mark.parametrize(
    ("name", "append", "message"),
    [
        ("f.xlsx", False, "`text` in row 2 is longer than the 32,767 characters"),
        ("f.pdf", False, r"End its name in \.csv"),
        ("f.json", True, "Cannot append"),
        ("f.csv", True, "another separator"),
    ],
)
def test_a_write_that_fails_leaves_the_old_file(tmp_path, name, append, message):
    (tmp_path / name).write_text("text;other\n")
    with pytest.raises(InputError, match=message):
        write_table(tmp_path / name, [{"text": "x" * 40_000}], append=append)
    assert (tmp_path / name).read_text() == "text;other\n"


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write .*f\.csv"):
        write_table(tmp_path / "file" / "f.csv", [{"a": 1}])
