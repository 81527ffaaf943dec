"""No paid call is wasted, and the bill is known beforehand."""

from collections import Counter

import pytest

from doubles.rows import peer_rows
from doubles.shop import Shop, golden, interrupt
from doubles.sut import SutServer


def score(ragmeter, profile):
    ran = ragmeter("score", profile.with_suffix(".jsonl"), "--profile", profile, "--json")
    assert ran.code == 0
    return ran.json


def test_a_row_costs_at_most_seven_calls_and_24000_characters(ragmeter, write_profile, judge):
    usage = score(ragmeter, write_profile(peer_rows(20)))["usage"]
    assert judge.chat_calls == 7 * 20
    assert sum(len(request.body) for request in judge.requests if "chat" in request.path) <= 24_000 * 20
    assert judge.counts["embeddings"] < 20
    assert {part["primitive"]: part["calls"] for part in usage} == judge.counts


def test_only_what_depends_on_a_change_is_asked_again(ragmeter, write_profile, judge):
    rows = peer_rows(3)
    first = score(ragmeter, write_profile(rows))
    judge.counts.clear()
    assert score(ragmeter, write_profile(rows))["metrics"] == first["metrics"]
    assert not judge.counts

    rows[0]["response"] = "Something else."
    score(ragmeter, write_profile(rows))
    assert judge.counts - Counter(embeddings=9) == {"claims": 1, "support": 3, "questions": 1}


def test_a_dry_run_sends_nothing_and_comes_close(ragmeter, write_profile, judge):
    profile = write_profile(peer_rows(10), more="input_price = 2\noutput_price = 8")
    estimate = ragmeter("run", "--profile", profile, "--dry-run", "--json").json
    assert not judge.requests
    assert ragmeter("runs", "--json").json["runs"] == []
    usage = score(ragmeter, profile)["usage"]
    assert sum(part["calls"] for part in estimate["usage"] if part["primitive"] != "embeddings") == judge.chat_calls
    assert estimate["cost"] == pytest.approx(sum(part["cost"] or 0 for part in usage), rel=0.5)
    assert ragmeter("run", "--profile", profile, "--dry-run", "--json").json["calls"] == 0


def test_a_dry_run_does_not_ask_the_system(ragmeter, write_profile):
    with SutServer({}) as sut:
        ran = ragmeter("run", "--profile", write_profile(peer_rows(4), sut, top="repeats = 2"), "--dry-run", "--json")
    assert not sut.requests
    assert ran.json["sut_requests"] == 8
    assert {part["primitive"]: part["calls"] for part in ran.json["usage"]}["support"] == 4 * 8


def test_a_dry_run_of_a_resume_counts_only_what_is_left(ragmeter, write_profile):
    with Shop() as shop:
        profile = write_profile(golden(10), shop)
        interrupt(profile, rows=7)
        left = ragmeter("run", "--profile", profile, "--dry-run", "--resume", "--json").json
    assert left["sut_requests"] == 3
    assert {part["primitive"]: part["calls"] for part in left["usage"]}["questions"] == 3
