"""Each stage is a function of its inputs: it needs nothing that another stage left in its process."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import ragmeter as api
from doubles.judge import error
from doubles.rows import peer_rows
from doubles.shop import Shop, evaluate_rows, golden, prepare
from ragmeter.evaluation import runs, stages
from ragmeter.evaluation.clients import call_stage, open_local_judge, sharing_clients
from ragmeter.store.unfinished import Workspace


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


def findings(rows):
    return [(row.answer.response, row.scores, row.verdicts, row.declined, row.diagnosis) for row in rows]


def test_stages_in_other_processes_give_the_same_run(write_profile, shop, judge, monkeypatch, tmp_path):
    shop.misses, shop.declines, shop.hides, shop.errors = {1}, {2}, {3}, {4}
    profile = write_profile(golden(6), shop, top='metrics = ["faithfulness", "context_recall"]')
    here, expected = evaluate_rows(profile)
    calls = judge.chat_calls

    monkeypatch.setenv("RAGMETER_HOME", str(tmp_path / "elsewhere"))
    prepared = prepare(profile)
    [batch], config = prepared.batches, prepared.config
    with (
        Workspace(config.home, config.run_id) as workspace,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes,
    ):

        def elsewhere(stage, *inputs):
            return processes.submit(call_stage, config, open_local_judge, stage, *inputs).result()

        workspace.claim()
        answers = elsewhere(stages.capture, elsewhere(stages.query, batch))
        scores = [elsewhere(stages.judge, answers, metric) for metric in config.metrics]
        rows = elsewhere(stages.diagnose, answers, scores, stages.find_exposure([answers]))
    there = runs.aggregate(prepared, [rows])

    assert findings(rows.rows) == findings(expected)
    assert (there.summary.metrics, there.summary.usage) == (here.summary.metrics, here.summary.usage)
    assert there.provenance.judge_facts == here.provenance.judge_facts
    assert judge.chat_calls == 2 * calls


@pytest.mark.parametrize(("hides", "status", "value"), [(range(29), "scored", 0), (range(30), "not_applicable", None)])
def test_a_later_batch_decides_what_missing_chunks_mean(write_profile, shop, hides, status, value):
    shop.hides = hides
    _, rows = evaluate_rows(write_profile(golden(30), shop), metrics=("faithfulness",))
    assert (rows[0].scores["faithfulness"].status, rows[0].scores["faithfulness"].value) == (status, value)


def test_metrics_share_their_calls_with_no_cache(judge):
    endpoint = {"base_url": judge.base_url, "model": "rules"}
    api.score(peer_rows(40), profile={"judge": endpoint, "embeddings": endpoint}, cache=False)
    assert judge.chat_calls == 7 * 40


def test_a_request_that_failed_is_not_sent_again_for_a_later_metric(write_profile, shop, judge):
    judge.fault = lambda asked: error(400, "content_filter") if asked.primitive == "claims" else None
    prepared = prepare(write_profile(golden(1), shop))
    with sharing_clients(prepared.config) as clients:
        answers = clients.call(stages.query, prepared.batches[0])
        first = clients.call(stages.judge, answers, "faithfulness")
        sent = len(judge.requests)
        second = clients.call(stages.judge, answers, "answer_relevancy")
    assert first.judgements[0].score.status == second.judgements[0].score.status == "failed"
    assert len(judge.requests) == sent


def test_a_stage_that_starts_after_ctrl_c_asks_nothing(write_profile, shop):
    prepared = prepare(write_profile(golden(1), shop))
    with pytest.raises(KeyboardInterrupt), sharing_clients(prepared.config):
        raise KeyboardInterrupt
    with pytest.raises(api.CannotMeasure, match="has ended"):
        call_stage(prepared.config, open_local_judge, stages.query, prepared.batches[0])
    assert not shop.requests


def test_a_metric_that_fails_its_test_spoils_no_later_run(write_profile, shop, tmp_path):
    (tmp_path / "own.py").write_text("import pytest\ndef bad(row): pytest.fail('No.')\ndef good(row): return 1")
    profile = write_profile(
        golden(1), shop, more='[custom.bad]\nfunction = "own.py:bad"\n[custom.good]\nfunction = "own.py:good"'
    )
    with pytest.raises(pytest.fail.Exception, match="No"):
        evaluate_rows(profile, metrics=("bad",))
    assert evaluate_rows(profile, metrics=("good",)).rows[0].scores["good"].value == 1


def test_ctrl_c_ends_a_run_whose_async_system_blocks():
    script = """
import os, signal, time, ragmeter
async def system(question):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(600)
ragmeter.score([{"user_input": "Why?", "expected_ids": ["a"]}], metrics=["mrr"], system=system)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert ended.stderr.endswith("KeyboardInterrupt\n")
