"""A run that is cut short in any way is finished by --resume, and pays for nothing twice."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import psutil
import pytest

from doubles.judge import error
from doubles.sut import SutServer
from prefect_servers import eventually
from ragmeter.store.spool import Spool

ROWS = 30
CASES = [{"user_input": f"Is port {number} open?", "reference": f"Port {number} is open."} for number in range(ROWS)]
METRICS = 'metrics = ["faithfulness"]'
CALLS = 2 * ROWS


def answer(question):
    return {
        "response": f"Port {question.split()[2]} is open.",
        "retrieved_contexts": [f"Port {question.split()[2]} is open."],
    }


def start(profile, cwd):
    command = [sys.executable, "-P", "-m", "ragmeter.cli", "run", "--profile", profile, "--json"]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(ragmeter, profile, status):
    [unfinished] = ragmeter("runs", "--json").json["runs"]
    assert unfinished["status"] == status
    ran = ragmeter("run", "--profile", profile, "--resume", "--json")
    assert (ran.code, ran.json["run_id"], ran.json["status"]) == (0, unfinished["run_id"], "completed")
    assert [row["scores"]["faithfulness"]["value"] for row in ran.json["rows"]] == [1] * ROWS
    assert all(row["response"] == row["reference"] for row in ran.json["rows"])
    return ran.json


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_an_ended_run_leaves_no_server_and_repeats_only_what_was_in_flight(
    ragmeter, write_profile, judge, tmp_path, request, ending
):
    released, in_flight = threading.Event(), []

    def stall_near_the_end(question):
        if int(question.split()[2]) >= ROWS - 2 and not released.is_set():
            in_flight.append(question)
            released.wait(120)
        return answer(question)

    (tmp_path / "tasks.py").write_text("raise SystemExit('the tasks.py of the user was imported')")
    with SutServer(stall_near_the_end) as sut:
        profile = write_profile(CASES, sut, top=METRICS)
        process = start(profile, tmp_path)
        eventually(lambda: (len(in_flight) == 2 and judge.chat_calls == 50) or process.poll() is not None)
        assert ragmeter("runs", "--json").json["runs"][0]["status"] == "running"
        [server] = psutil.Process(process.pid).children()
        process.send_signal(ending)
        _, err = process.communicate(timeout=60)
        released.set()
        eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 30)
        assert "Traceback" not in err
        assert ("--resume" in err) == (ending == signal.SIGINT)

        request.getfixturevalue("prefect_url")
        write_profile(CASES[::-1], sut, top=METRICS)  # answers must follow their questions
        finish(ragmeter, profile, "interrupted")
    assert Counter(sut.questions) == Counter([*(case["user_input"] for case in CASES), *in_flight])
    assert judge.chat_calls == CALLS


def test_a_refused_key_stops_the_run_with_the_cause(ragmeter, write_profile, judge, prefect_url, monkeypatch, home):
    monkeypatch.setenv("JUDGE_KEY", "sk-very-secret")
    judge.fault = lambda _: error(401, "Incorrect key: sk-very-secret") if judge.chat_calls > 20 else None
    with SutServer(answer) as sut:
        profile = write_profile(CASES, sut, top=METRICS, more='api_key_env = "JUDGE_KEY"')
        ran = ragmeter("run", "--profile", profile)
        assert ran.code == 4
        assert "Incorrect key" in ran.err
        assert "--resume" in ran.err
        assert judge.chat_calls <= 20 + 4
        judge.fault = None
        finished = finish(ragmeter, profile, "stopped")
    assert len(sut.questions) == ROWS
    assert sum(usage["calls"] for usage in finished["usage"]) == CALLS
    assert not any(b"sk-very-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_spending_cap_holds_over_the_whole_run(ragmeter, write_profile, judge, prefect_url):
    prices = "input_price = 1000\noutput_price = 1000\nmax_cost = "
    with SutServer(answer) as sut:
        profile = write_profile(CASES, sut, top=METRICS, more=prices + "3")
        assert ragmeter("run", "--profile", profile).code == 4
        paid = judge.chat_calls
        assert ragmeter("run", "--profile", profile, "--resume").code == 4
        assert 0 < judge.chat_calls == paid < CALLS
        finish(ragmeter, write_profile(CASES, sut, top=METRICS, more=prices + "100"), "stopped")
    assert judge.chat_calls == CALLS


def test_a_full_disk_stops_the_run_with_the_cure(ragmeter, write_profile, judge, prefect_url, monkeypatch):
    def fill_the_disk(question):
        def no_space(_):
            raise OSError(28, "No space left on device")

        full.setattr("ragmeter.utils.files.os.fsync", no_space)
        return answer(question)

    with SutServer(fill_the_disk) as sut:
        profile = write_profile(CASES, sut, top=METRICS)
        with monkeypatch.context() as full:
            ran = ragmeter("run", "--profile", profile)
        assert ran.code == 4
        assert "No space left on device. Free some disk space" in ran.err
        sut.answers = answer
        finish(ragmeter, profile, "interrupted")
    assert (len(sut.questions), judge.chat_calls) == (ROWS, CALLS)


def test_two_runs_at_once_both_land(ragmeter, write_profile, prefect_url, tmp_path, home):
    both_started = threading.Barrier(2)

    def meet(question):
        if question == CASES[0]["user_input"]:
            both_started.wait(100)
        return answer(question)

    with SutServer(meet) as sut:
        processes = [start(write_profile(CASES, sut, name=name, top=METRICS), tmp_path) for name in ("one", "two")]
        run_ids = {json.loads(process.communicate()[0])["run_id"] for process in processes}
    assert not Spool(home / "spool").waiting()
    counted = ragmeter("sql", "SELECT run_id, count(*) AS n FROM answers GROUP BY 1", "--json").json["rows"]
    assert {row["run_id"]: row["n"] for row in counted} == dict.fromkeys(run_ids, ROWS)
