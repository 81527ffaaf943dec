from doubles.shop import Shop, evaluate, golden
from ragmeter.report.markdown import worst_rows_markdown
from ragmeter.store.store import Store


def test_the_page_shows_bad_and_unmeasured_rows_and_no_healthy_ones(write_profile):
    with Shop() as shop:
        profile = write_profile(golden(3), shop, top='metrics = ["context_recall"]')
        healthy = evaluate(profile)
        shop.misses, shop.errors = (0,), (1,)
        faulty = evaluate(profile)
    with Store().reading() as db:
        nothing, found = (worst_rows_markdown(db, run) for run in (healthy, faulty))
    assert "No row has a fault" in nothing
    assert "| 0.000 | retrieval_missed | What is the price of item 0 | We open at nine. |" in found
    assert "item 1 | Not measured: " in found
    assert "item 2" not in found
