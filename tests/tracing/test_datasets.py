import pytest
from langfuse.api import DatasetItem
from langfuse.api.core import parse_obj_as

from doubles.langfuse import dataset_item
from doubles.shop import evaluate, golden


@pytest.fixture
def profile(write_profile, shop, langfuse):
    path = write_profile(sut=shop, more=langfuse.section)
    path.write_text(path.read_text().replace("bot.jsonl", "langfuse:shop/faq"))
    return path


def test_items_of_every_shape_are_read_page_by_page(ragmeter, profile, langfuse):
    first, second, third, fourth = (case["user_input"] for case in golden(4))
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]
    langfuse.page_size = 2
    langfuse.datasets["shop/faq"] = items = [
        dataset_item("a", first, "100", {"category": "toys", "response": "an old answer"}),
        dataset_item("b", {"question": second, "locale": "en"}, {"answer": "101", "expected_ids": ["doc-1"]}),
        dataset_item("c", {"messages": [*turns, {"role": "user", "content": third}]}, ["102", "1.02 hundred"]),
        dataset_item("d", fourth, "103", {"id": "q3"}),
        dataset_item("e", "An old question", "No", status="ARCHIVED"),
    ]
    parse_obj_as(DatasetItem, items[0])
    checked = ragmeter("check", "--profile", profile, "--json").json
    cases = checked["cases"]
    assert [(case["id"], case["user_input"], case["reference"]) for case in cases] == [
        ("a", first, "100"),
        ("b", second, "101"),
        ("c", third, ["102", "1.02 hundred"]),
        ("q3", fourth, "103"),
    ]
    assert (cases[0]["category"], cases[1]["expected_ids"], cases[2]["history"]) == ("toys", ["doc-1"], turns)
    assert "response" not in cases[0]
    assert "Skipped 1 item: archived in Langfuse." in checked["notes"]
    assert [finding["level"] for finding in checked["findings"] if finding["subject"] == "langfuse"] == ["ok"]


def test_a_gated_experiment_links_to_the_items(ragmeter, profile, langfuse, prefect_url):
    cases = golden(2)
    langfuse.datasets["shop/faq"] = [dataset_item(f"item-{c['id']}", c["user_input"], c["reference"]) for c in cases]
    base = evaluate(profile)
    assert base.provenance.dataset == "langfuse:shop/faq"
    ran = ragmeter("gate", "--profile", profile, "--dataset", "langfuse:shop/faq", "--baseline", base.run_id, "--json")
    assert ran.json["metrics"]["overall"]["n"] == 2
    assert len({span["experiment.id"] for span in langfuse.spans}) == 2
    links = {(span["experiment.dataset.id"], span["experiment.item.id"]) for span in langfuse.spans}
    assert links == {("dataset-1", "item-q0"), ("dataset-1", "item-q1")}


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("absent", "has no dataset `absent`"),
        ("empty", "has no active items"),
        ("blank", "langfuse:blank, row 1: no question"),
        ("", "names no dataset"),
    ],
)
def test_a_dataset_that_cannot_be_used_is_refused_by_name(ragmeter, profile, langfuse, name, said):
    langfuse.datasets = {"empty": [], "blank": [dataset_item("a", "", "No")]}
    ran = ragmeter("run", "--profile", profile, "--dataset", f"langfuse:{name}")
    assert ran.code == 2
    assert said in ran.err


def test_a_dataset_needs_the_section(ragmeter):
    ran = ragmeter("check", "--dataset", "langfuse:faq")
    assert ran.code == 2
    assert "[langfuse]" in ran.err
