import pytest

from doubles.http import Reply, Server
from doubles.judge import error
from doubles.shop import evaluate, evaluate_rows, interrupt, prepare
from doubles.sut import SutServer, completion
from ragmeter import InputError
from ragmeter.cli.output import showing_progress
from ragmeter.config.profile import load_profile
from ragmeter.errors import CannotMeasure
from ragmeter.evaluation import runs
from ragmeter.evaluation.plan import plan_from_profile, plan_run
from ragmeter.models.rows import Answer
from ragmeter.models.runs import Options
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store
from ragmeter.store.unfinished import Journal

OPEN = "The gate is open."


def cases(count):
    return [{"user_input": f"Question {n}?", "reference": OPEN, "category": "ab"[n % 2]} for n in range(count)]


@pytest.fixture
def sut():
    with SutServer(lambda _: {"response": OPEN, "retrieved_contexts": [OPEN]}) as server:
        yield server


@pytest.mark.parametrize(("failures", "covered"), [(1, True), (2, False)])
def test_failed_rows_count_against_the_coverage_floor(write_profile, sut, failures, covered):
    failing = [case["user_input"] for case in cases(failures)]
    sut.answers = lambda question: error(400, "No.") if question in failing else OPEN
    run, rows = evaluate_rows(write_profile(cases(20), sut))
    assert (run.summary.covered, run.summary.metrics["overall"].failed) == (covered, failures)
    assert rows[0].scores["faithfulness"].status == "not_applicable"  # as for the rows that were answered


def test_with_no_answer_at_all_every_metric_has_failed(write_profile, sut):
    sut.answers = lambda _: error(400, "No.")
    run, _ = evaluate_rows(write_profile(cases(2), sut))
    assert {(metric.mean, metric.failed) for metric in run.summary.metrics.values()} == {(None, 2)}


def test_repeats_ask_again_and_no_answer_is_reused_across_runs(write_profile, sut):
    profile = write_profile(cases(2), sut, top="repeats = 3")
    evaluate_rows(profile)
    _, rows = evaluate_rows(profile)
    assert len(sut.questions) == 12
    assert sorted(row.repeat for row in rows) == [0, 0, 1, 1, 2, 2]


def test_a_sample_is_the_same_in_any_order_and_keeps_to_its_categories(write_profile, sut):
    def drawn(golden):
        plan = plan_run(load_profile(write_profile(golden, sut)), Options(sample=5, categories=("a",)))
        return {(case.user_input, case.category) for case in plan.cases}

    assert drawn(cases(40)) == drawn(cases(40)[::-1])
    assert [category for _, category in drawn(cases(40))] == ["a"] * 5


@pytest.mark.parametrize("rows", [1, 300, 5000])
def test_the_number_of_tasks_is_bounded(write_profile, sut, rows):
    prepared = prepare(write_profile(cases(rows), sut))
    assert [question.position for batch in prepared.batches for question in batch.questions] == list(range(rows))
    assert len(prepared.batches) * (len(prepared.config.metrics) + 3) <= 150


def test_the_probe_reports_the_recall_that_a_harmful_rephrase_cost(write_profile):
    def respond(request):
        if request.json.get("rephrase") is False:
            return completion(OPEN, [OPEN])
        harmed = request.json["messages"][-1]["content"] == "Question 0?"
        return completion(OPEN, ["Bread."], rephrased_query="bread recipes" if harmed else "Question 1?")

    with Server(respond) as sut:
        sut.base_url = sut.url
        run, (harmed, missed) = evaluate_rows(
            write_profile(cases(2), sut, more="[sut.without_rephrase.body]\nrephrase = false")
        )
    assert len(sut.requests) == 3
    assert (harmed.diagnosis, harmed.scores["rephrase_fidelity"].details["recall_cost"]) == ("rephrase_damage", 1)
    assert "recall_cost" not in missed.scores["rephrase_fidelity"].details
    assert any("+1.00" in note for note in run.summary.notes)


def test_two_wordings_are_averaged_and_their_disagreement_is_flagged(write_profile, sut, judge):
    prompts = []

    def one_wording_is_strict(asked):
        if asked.primitive == "support":
            prompts.append(asked.body["messages"][0]["content"])
            if prompts[-1] == prompts[0]:
                return {"verdicts": [found | {"verdict": "absent", "sources": []} for found in asked.right["verdicts"]]}
        return None

    judge.fault = one_wording_is_strict
    run, [row] = evaluate_rows(write_profile(cases(1), sut, more="both_wordings = true"), metrics=("faithfulness",))
    assert (row.scores["faithfulness"].value, row.scores["faithfulness"].details["disagree"]) == (0.5, True)
    assert any("disagree" in note for note in run.summary.notes)


def test_a_resume_is_refused_once_the_questions_have_changed(write_profile, sut):
    interrupt(write_profile(cases(2), sut), rows=1)
    with pytest.raises(InputError, match="golden set has changed"):
        prepare(write_profile(cases(3), sut), resume=True)


@pytest.mark.parametrize("fault", [Reply("Bad Gateway", 502), Reply(stream=["{"], headers={"content-length": 99})])
def test_an_outage_behind_a_proxy_stops_the_run_and_fails_no_row(write_profile, sut, fault):
    healthy, profile = sut.answers, write_profile(cases(20), sut)
    profile.write_text(profile.read_text().replace("[sut]", "[sut]\nretries = 0\nconcurrency = 1"))

    def resume():
        return evaluate(profile, resume=True)

    sut.answers = lambda question: healthy(question) if len(sut.questions) <= 8 else fault
    for attempt in (lambda: evaluate_rows(profile), resume):
        with pytest.raises(CannotMeasure, match="is down"):
            attempt()
    sut.answers, asked = healthy, len(sut.questions)
    assert (resume().summary.coverage, len(sut.questions) - asked) == (1, 12)


def test_questions_that_break_the_system_behind_a_proxy_fail_their_own_rows(write_profile, sut):
    healthy, profile = sut.answers, write_profile(cases(10), sut)
    profile.write_text(profile.read_text().replace("[sut]", "[sut]\nretries = 0\nconcurrency = 1"))
    sut.answers = lambda question: healthy(question) if question < "Question 4" else Reply("Gateway Time-out", 504)
    _, rows = evaluate_rows(profile)
    assert [row.answer.error for row in rows] == [None] * 4 + ["HTTP 504: Gateway Time-out"] * 6


def test_a_secret_typed_into_a_body_is_sent_but_reaches_no_file(write_profile, sut, judge, home):
    profile = write_profile(cases(2), sut, more='body = { api_key = "hush-judge" }')
    body = 'body = { sources = [{ searchApiKey = "hush-sut", key = "lang", max_tokens = "9" }] }'
    profile.write_text(profile.read_text().replace("[sut]", f"[sut]\n{body}"))
    sut.answers = lambda question: OPEN if "0" in question else error(400, "hush-sut may not ask that.")
    run, rows = evaluate_rows(profile)
    assert b"hush-sut" in sut.requests[0].body
    assert any(b"hush-judge" in sent.body for sent in judge.requests)
    [source] = run.provenance.section("sut", "body")["sources"]
    assert source == {"searchApiKey": "[secret]", "key": "lang", "max_tokens": "9"}
    assert "hush" not in run.model_dump_json() + rows[1].answer.error
    assert [path.name for path in home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()] == []


def test_no_more_requests_are_unjournalled_than_can_be_in_flight(write_profile, sut, home):
    def answer(question):
        asked = len(sut.questions)
        kept = sum(len(Journal(path).answers) for path in home.glob("unfinished/*/journal.jsonl"))
        at_risk.append(asked - kept)
        return OPEN

    sut.answers, at_risk = answer, []
    profile = write_profile(cases(100), sut)
    profile.write_text(profile.read_text().replace("[sut]", "[sut]\nconcurrency = 2"))
    evaluate_rows(profile)
    assert max(at_risk) <= 2


def test_a_resume_refuses_a_flag_that_it_would_ignore(write_profile, sut):
    profile = write_profile(cases(2), sut)
    interrupt(profile, index_version="v1")
    assert plan_from_profile(profile, Options(), Store(), resume=True)[0].options.index_version == "v1"
    with pytest.raises(InputError, match="did not start with this --index-version"):
        plan_from_profile(profile, Options(index_version="v2"), Store(), resume=True)


def test_the_journal_outlives_a_line_that_was_cut_short(tmp_path):
    path = tmp_path / "journal"
    for name in ("whole", "cut"):
        Journal(path).add_answer((name, 0), Answer(response="Größe\u2028\n"))
    path.write_bytes(path.read_bytes()[:-20])
    Journal(path).add_answer(("later", 0), Answer())
    assert Journal(path).answers == {("whole", 0): Answer(response="Größe\u2028\n"), ("later", 0): Answer()}


def test_a_resume_is_refused_once_the_index_facts_have_changed(write_profile, sut):
    interrupt(write_profile(cases(2), sut, more='[index.facts]\ncollection = "old"'), rows=1)
    changed = write_profile(cases(2), sut, more='[index.facts]\ncollection = "new"')
    with pytest.raises(InputError, match=r"index\.facts"):
        prepare(changed, resume=True)


def test_a_resume_on_fewer_recorded_answers_keeps_no_row_of_the_first_attempt(write_profile):
    recorded = [case | {"response": OPEN} for case in cases(3)]
    interrupt(write_profile(recorded), rows=3)
    run = evaluate(write_profile(recorded[2:]), resume=True)
    with Store().reading() as db:
        assert [row.case.user_input for row in read_rows(db, run.run_id)] == ["Question 2?"]


@pytest.fixture
def ctrl_c(monkeypatch):
    def press(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "aggregate", press)


def test_an_interrupted_score_leaves_no_journal_and_is_not_said_to_resume(write_profile, ragmeter, home, ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        evaluate(write_profile([cases(1)[0] | {"response": OPEN}]), kind="score")
    assert not list(home.glob("unfinished/*"))
    assert "Score the file again" in ragmeter("export", "latest", "--out", str(home / "rows.csv")).err


def test_ctrl_c_says_how_to_go_on(write_profile, sut, capsys, ctrl_c):
    with pytest.raises(KeyboardInterrupt), showing_progress():
        evaluate(write_profile(cases(1), sut))
    assert "add --resume" in capsys.readouterr().err


def test_a_run_that_was_cut_short_after_the_store_is_not_resumed_past_a_later_one(write_profile, sut, home):
    profile = write_profile(cases(1), sut)
    cut_short = evaluate(profile)
    (home / "unfinished" / cut_short.run_id).mkdir()
    assert prepare(profile, resume=True).run == cut_short
    evaluate(profile)
    with pytest.raises(InputError, match="no stopped or interrupted run"):
        prepare(profile, resume=True)
