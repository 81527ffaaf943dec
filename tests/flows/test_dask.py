import os
import subprocess
import sys
from collections import Counter

import httpx
import pytest

from doubles.judge import error
from doubles.shop import Shop, evaluate, golden
from prefect_servers import eventually, free_port
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store

distributed = pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers, each a process. Only the workers have the judge's key."""
    folder, port = tmp_path_factory.mktemp("dask"), free_port()
    address = f"tcp://127.0.0.1:{port}"
    environment = os.environ | {"WORKER_KEY": "hush", "RAGMETER_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}
    worker = ["distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", "1"]
    commands = [["distributed.cli.dask_scheduler", "--port", str(port)], worker, worker]
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen([sys.executable, "-m", *command, *LOOPBACK], env=environment, cwd=folder, stderr=log)
            for command in commands
        ]
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
        assert not (folder / "home").exists()
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


def on(address):
    return f'runner = "dask"\nscheduler = "{address}"'


def scores(rows):
    return [(row.scores, row.verdicts, row.diagnosis) for row in rows]


def stored(run_id):
    with Store().reading() as db:
        return read_rows(db, run_id)


def batches_by_worker(cluster):
    tasks = cluster.get_task_stream(start=0)
    return Counter(task["worker"] for task in tasks if "judge_on_worker" in str(task["key"]))


def test_two_workers_give_the_scores_of_a_local_run(
    ragmeter, write_profile, shop, judge, cluster, prefect_url, monkeypatch, tmp_path
):
    shop.misses, shop.declines = {1, 5}, {2}
    judge.fault = lambda asked: error(400, "content_filter") if "item 7 " in str(asked) else None
    limits = 'concurrency = 3\napi_key_env = "WORKER_KEY"'
    with monkeypatch.context() as alone:
        alone.setenv("WORKER_KEY", "hush")
        alone.setenv("RAGMETER_HOME", str(tmp_path / "local"))
        local = evaluate(write_profile(golden(20), shop, more=limits))
        expected = stored(local.run_id)
    batches_by_worker(cluster)  # the first call starts the recording
    profile = write_profile(golden(20), shop, top=on(cluster.scheduler.address), more=limits)
    ran = ragmeter("run", "--profile", profile, "--json").json
    rows = stored(ran["run_id"])
    assert scores(rows) == scores(expected)
    assert rows[7].scores["faithfulness"].status == "failed"
    assert (ran["provenance"]["judge"], ran["provenance"]["judge_facts"]["models"]) == (
        local.provenance.judge,
        ["rules"],
    )
    chats = [
        Counter(c.primitive for r in each for c in r.calls if c.primitive != "embeddings") for each in (rows, expected)
    ]
    assert chats[0] == chats[1]
    assert len(batches_by_worker(cluster)) == 2
    named = {"task_runs": {"name": {"any_": ["judge-on-worker"]}}}
    assert eventually(lambda: httpx.post(f"{prefect_url}/task_runs/count", json=named).json()) < 20

    monkeypatch.setenv("WORKER_KEY", "hush")
    judge.requests.clear()
    cached = evaluate(write_profile(golden(6), shop, more=limits))
    assert not judge.requests  # the flow has filled the cache that local runs read
    assert cached.provenance.judge_facts["models"] == ["rules"]


def test_workers_keep_to_the_endpoints_limit_and_the_spending_cap(
    ragmeter, write_profile, shop, judge, cluster, prefect_url
):
    judge.latency = 0.02
    prices = "concurrency = 3\ninput_price = 1000\noutput_price = 0\nmax_cost = 5"
    profile = write_profile(
        golden(25),
        shop,
        top=f'metrics = ["faithfulness", "context_recall"]\n{on(cluster.scheduler.address)}',
        more=prices,
    )
    stopped = ragmeter("run", "--profile", profile)
    assert stopped.code == 4
    assert "spending cap is reached" in stopped.err
    asked = len(judge.requests)
    profile.write_text(profile.read_text().replace("max_cost = 5", ""))
    calls = [
        call
        for row in stored(ragmeter("run", "--profile", profile, "--resume", "--json").json["run_id"])
        for call in row.calls
    ]
    assert len(calls) == len(judge.requests)
    costs = sorted(call.cost for call in calls)
    assert sum(costs[:asked]) <= 5 + 3 * costs[-1] < sum(costs)
    assert 1 < judge.peak <= 3


def test_a_worker_without_the_key_is_named_before_any_question(ragmeter, write_profile, shop, cluster, prefect_url):
    profile = write_profile(golden(1), shop, top=on(cluster.scheduler.address), more='api_key_env = "ABSENT_KEY"')
    ran = ragmeter("run", "--profile", profile)
    assert ran.code == 2
    assert "The Dask worker at tcp://127.0.0.1" in ran.err
    assert "ABSENT_KEY is not set" in ran.err
    assert not shop.requests


def test_a_missing_scheduler_or_extra_is_said_at_once_and_score_needs_neither(
    ragmeter, write_profile, tmp_path, monkeypatch
):
    cases = [golden(1)[0] | {"response": "It is 100."}]
    assert "needs an address" in ragmeter("run", "--profile", write_profile(cases, top='runner = "dask"')).err
    profile = write_profile(cases, top=on(f"tcp://127.0.0.1:{free_port()}"))
    ran = ragmeter("run", "--profile", profile)
    assert ran.code == 4
    assert "Cannot reach the Dask scheduler" in ran.err
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    ran = ragmeter("run", "--profile", profile)
    assert ran.code == 2
    assert "`dask` extra" in ran.err
    assert ragmeter("score", tmp_path / "bot.jsonl", "--profile", profile).code == 0
