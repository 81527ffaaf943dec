import os
import threading
import time

import pytest

from doubles.http import Reply
from doubles.langfuse import LangfuseServer, decode_spans, route
from doubles.shop import evaluate, golden
from ragmeter.config.profile import load_profile
from ragmeter.evaluation.follow_up import send_traces
from ragmeter.models.runs import Outcome
from ragmeter.store.store import Store
from ragmeter.tracing import sender
from ragmeter.tracing.export import Exporter
from ragmeter.tracing.outbox import Outbox

# With one metric that needs no judge, a row has 6 spans and 2 scores, and the run has a mean.
ROWS = 4
ITEMS = 8 * ROWS + 1
TOP = 'metrics = ["mrr"]'


@pytest.fixture
def profile(write_profile, shop, langfuse):
    return write_profile(golden(ROWS), shop, top=TOP, more=langfuse.section)


@pytest.fixture
def sync(ragmeter, profile):
    return lambda *more: ragmeter("sync", "--profile", profile, "--json", *more)


def send(profile, run):
    """What the run said about its traces."""
    return " ".join(send_traces(load_profile(profile), Store(), Outcome(run=run)).notices)


def run_and_send(profile):
    return send(profile, evaluate(profile))


def on_posts(reply):
    return lambda request: reply if request.method == "POST" else None


@pytest.mark.parametrize("arrays", [True, False])
def test_what_was_acknowledged_is_never_sent_again(profile, langfuse, sync, arrays):
    langfuse.arrays = arrays
    assert run_and_send(profile) == ""
    assert sum(route(request) == "scores" for request in langfuse.requests) == (1 if arrays else 2 * ROWS + 2)
    langfuse.requests.clear()
    assert sync().json == {"pending": False, "runs": []}
    assert not langfuse.requests
    assert sync("--run", "latest").code == 0
    assert langfuse.copies == {1: ITEMS}


def test_a_last_array_of_one_score_is_not_taken_for_a_bad_score(profile, langfuse, monkeypatch):
    langfuse.arrays = False
    monkeypatch.setitem(sender._MOST_ITEMS, "score", 2 * ROWS)
    assert run_and_send(profile) == ""
    assert langfuse.copies == {1: ITEMS}


def test_a_refusing_server_loses_nothing(profile, langfuse, sync):
    errors = [Reply({"message": "no"}, status) for status in (400, 401, 404, 429, 500, 503)]
    run = evaluate(profile)
    for reply in (*errors, Reply("<html>Sign in</html>"), Reply("", 307, {"location": "/elsewhere"})):
        langfuse.fault = on_posts(reply)
        assert f"Pending for Langfuse: {ROWS} traces" in send(profile, run)
    langfuse.fault = lambda request: None
    assert sync().code == 0
    assert langfuse.copies == {1: ITEMS}


def test_after_an_outage_the_next_run_sends_both(write_profile, shop, langfuse, ragmeter):
    with LangfuseServer() as gone:
        profile = write_profile(golden(ROWS), shop, top=TOP, more=gone.section)
    assert "gave no reply" in run_and_send(profile)
    still = ragmeter("sync", "--profile", profile, "--json")
    assert (still.code, still.json["runs"][0]["pending_traces"]) == (4, ROWS)
    assert ragmeter("show", "latest", "--json").json["rows"][0]["trace_url"] is None
    with LangfuseServer(port=gone.port) as back:
        assert run_and_send(profile) == ""
    assert back.copies == {1: 2 * ITEMS}


def test_an_echoed_key_is_neither_shown_nor_stored(profile, langfuse, home):
    langfuse.fault = on_posts(Reply(f"{os.environ['LANGFUSE_SECRET_KEY']} is wrong", 401))
    assert "[secret] is wrong" in run_and_send(profile)
    assert not any(b"sk-lf-hush" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_request_abandoned_at_the_deadline_and_then_accepted_is_not_repeated(profile, langfuse, sync):
    def deliver(seconds):
        return Exporter(Store(), load_profile(profile).langfuse, time.monotonic() + seconds).deliver([run])[0]

    run, reply = evaluate(profile), threading.Event()
    langfuse.after = lambda request: reply.wait(120) and None
    seconds = 0.5
    while langfuse.copies != {1: ITEMS}:  # a busy machine may need longer to get as far as sending
        assert not deliver(seconds := 2 * seconds).finished
        assert seconds < 30
    reply.set()
    langfuse.lagging = True
    assert "no clear reply" in deliver(60).reason
    langfuse.lagging = False
    assert sync().code == 0
    assert langfuse.copies == {1: ITEMS}


@pytest.mark.parametrize("taken", [True, False])
def test_after_a_gateway_timeout_only_what_langfuse_lacks_is_sent(profile, langfuse, sync, monkeypatch, taken):
    setattr(langfuse, "after" if taken else "fault", on_posts(Reply("", 504)))
    assert "Pending" in run_and_send(profile)
    langfuse.after = langfuse.fault = lambda request: None
    langfuse.page_size = 7
    monkeypatch.setattr(sender, "INGESTION_LAG", 0.3)
    assert sync().code == 0
    assert langfuse.copies == {1: ITEMS}


def test_a_server_that_cannot_be_asked_gets_a_doubtful_request_again(profile, langfuse, sync):
    langfuse.fault = on_posts(Reply("", 504))
    run_and_send(profile)
    langfuse.fault = lambda request: Reply("", 404) if route(request).startswith("v") else None
    assert sync().code == 0
    assert langfuse.copies == {1: ITEMS}


def test_a_sender_that_is_killed_has_recorded_its_acknowledgements(profile, langfuse, sync, monkeypatch):
    save = Outbox.save
    with monkeypatch.context() as killed:
        killed.setattr(Outbox, "save", lambda self, delivery: None if self.marks else save(self, delivery))
        run_and_send(profile)
    langfuse.lagging = True
    assert [run["finished"] for run in sync().json["runs"]] == [True]
    assert langfuse.copies == {1: ITEMS}


def test_two_senders_at_once_send_each_item_once(profile, langfuse):
    run, settings, found = evaluate(profile), load_profile(profile).langfuse, []
    langfuse.latency = 0.2
    threads = [threading.Thread(target=lambda: found.extend(Exporter(Store(), settings).deliver([run]))) for _ in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [delivery.finished for delivery in found] == [True, True]
    assert langfuse.copies == {1: ITEMS}


def poisoned(status):
    def fault(request):
        spans = decode_spans(request.body) if route(request) == "otel/v1/traces" else []
        found = any(span.name == "sut" and span["experiment.item.id"] == "q0" for span in spans)
        return Reply({"message": "bad span"}, status) if found else None

    return fault


def test_a_refused_item_holds_back_no_other_and_can_be_tried_again(profile, langfuse, sync):
    langfuse.fault = poisoned(400)
    said = run_and_send(profile)
    assert "refused 1 item" in said
    assert "bad span" in said
    assert (langfuse.copies, sync().code) == ({1: ITEMS - 1}, 0)
    langfuse.fault = lambda request: None
    assert sync("--run", "latest").json["runs"][0]["refused"] == 0
    assert langfuse.copies == {1: ITEMS}


def test_an_item_that_breaks_the_server_stays_pending_alone(profile, langfuse):
    langfuse.fault = poisoned(500)
    assert "Pending for Langfuse: 1 trace " in run_and_send(profile)
    assert langfuse.copies == {1: ITEMS - 1}


def test_a_proxy_with_a_small_body_limit_gets_smaller_requests(profile, langfuse):
    langfuse.fault = lambda request: Reply("", 413) if len(request.body) > 2000 else None
    assert run_and_send(profile) == ""
    assert langfuse.copies == {1: ITEMS}


def test_partial_success_repeats_nothing_that_was_taken(profile, langfuse, sync, monkeypatch):
    monkeypatch.setattr(sender, "INGESTION_LAG", 0)
    langfuse.rejects = lambda item: (item["name"] if isinstance(item, dict) else item.name) in ("answer", "diagnosis")
    assert "rejected part" in run_and_send(profile)
    ran = sync()
    assert (ran.code, ran.json["runs"][0]["refused"]) == (0, 2 * ROWS)
    assert langfuse.copies == {1: ITEMS - 2 * ROWS}


def test_a_run_of_several_pages_and_requests_arrives_whole(profile, langfuse, monkeypatch):
    monkeypatch.setattr("ragmeter.tracing.export._ROWS_IN_A_PAGE", 3)
    monkeypatch.setitem(sender._MOST_BYTES, "span", 3000)
    assert run_and_send(profile) == ""
    assert max(len(request.body) for request in langfuse.requests) < 3200
    assert langfuse.copies == {1: ITEMS}


def test_earlier_runs_are_sent_only_by_name_and_imports_never(write_profile, shop, langfuse, ragmeter, tmp_path):
    earlier = evaluate(write_profile(golden(ROWS), shop, top=TOP))
    profile = write_profile(golden(ROWS), shop, top=TOP, more=langfuse.section)
    (tmp_path / "old.csv").write_text("id,mrr\nq0,1\n")
    assert ragmeter("import", tmp_path / "old.csv", "--profile", profile, "--label", "old").code == 0
    assert ragmeter("sync", "--profile", profile).code == 0
    assert "was imported" in ragmeter("sync", "--profile", profile, "--run", "old").err
    assert not langfuse.requests
    assert ragmeter("sync", "--profile", profile, "--run", earlier.run_id).code == 0
    assert langfuse.copies == {1: ITEMS}


def test_another_project_gets_unfinished_runs_whole_and_finished_ones_not_at_all(profile, langfuse, sync, ragmeter):
    run_and_send(profile)
    langfuse.fault = lambda request: Reply("", 503) if route(request) == "scores" else None
    run_and_send(profile)
    with LangfuseServer(project="project-2") as other:
        profile.write_text(profile.read_text().replace(langfuse.url, other.url))
        assert sync().code == 0
    assert other.copies == {1: ITEMS}
    link = ragmeter("show", "latest", "--json").json["rows"][0]["trace_url"]
    assert link.startswith(f"{other.url}/project/project-2/")
