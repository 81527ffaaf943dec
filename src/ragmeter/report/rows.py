"""One row in detail, as the page and the terminal both show it, and the rows that most need a look."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ragmeter.errors import InputError
from ragmeter.evaluation.thresholds import check_thresholds
from ragmeter.metrics.context_precision import supporting_sources
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.comparisons import Comparison
from ragmeter.models.rows import Case, Check, Row, Turn
from ragmeter.models.runs import Run
from ragmeter.report.wording import explain, glossary, lead_metric, passes
from ragmeter.store.database import Database, select
from ragmeter.store.rows import read_rows
from ragmeter.tracing.ids import trace_url
from ragmeter.utils.text import has_id, shorten

Status = Literal["passed", "flawed", "failed", "unmeasured"]

_EARLIER = """
SELECT position, case_id, repeat, user_input, history, response, error, diagnosis
FROM stored.answers WHERE run_id = ? ORDER BY position
"""
_EARLIER_SCORES = "SELECT position, metric, value FROM stored.scores WHERE run_id = ? AND value IS NOT NULL"


@dataclass(frozen=True)
class Ruling:
    verdict: str
    against: str
    reason: str
    chunks: list[int]  # ranks, from 1


@dataclass(frozen=True)
class Claim:
    text: str
    rulings: list[Ruling]


@dataclass(frozen=True)
class Chunk:
    rank: int
    id: str | None
    text: str | None
    marks: list[str]


@dataclass(frozen=True)
class Reckoning:
    """One score with its arithmetic."""

    metric: str
    status: str
    value: float | None
    reason: str
    low: bool


@dataclass(frozen=True)
class Earlier:
    """The baseline's answer to the same question."""

    response: str
    error: str | None
    cause: str
    scores: dict[str, float]


@dataclass(frozen=True)
class Story:
    id: str
    repeat: int
    category: str | None
    status: Status
    cause: str
    history: tuple[Turn, ...]
    question: str
    rephrase: str | None
    response: str
    error: str | None
    remarks: list[str]
    references: tuple[str, ...]
    claims: list[Claim]
    missed: list[Claim]  # the reference's claims that the answer or the chunks lack
    chunks: list[Chunk]
    scores: list[Reckoning]
    baseline: Earlier | None
    trace_url: str | None


class Storyteller:
    """Tells the rows of one run. Where the comparison's base is a stored run, its answers go beside them."""

    def __init__(self, db: Database, run: Run, comparison: Comparison | None) -> None:
        self._run, self._terms, self._lead = run, glossary(run), lead_metric(run)
        self._thresholds = run.provenance.section("thresholds")
        planned = ScoringSettings.model_validate(run.provenance.section("scoring"))
        self._pass_mark = (run.summary or planned).pass_mark
        baseline = comparison.base.run_id if comparison else None
        self._earlier = _earlier_answers(db, baseline) if baseline else {}

    def tell(self, row: Row) -> Story:
        case, answer = row.case, row.answer
        scores = list(self._reckonings(row))
        missed_thresholds = [
            check.headline()
            for check in check_thresholds([row], self._thresholds, self._run.provenance.metrics)
            if check.outcome == "missed"
        ]
        return Story(
            id=case.id,
            repeat=row.repeat,
            category=case.category,
            status=self._status(row, scores, bool(missed_thresholds)),
            cause=row.diagnosis,
            history=case.history,
            question=case.user_input,
            rephrase=answer.rephrased_query,
            response=answer.response,
            error=answer.error,
            remarks=[*_remarks(row), *missed_thresholds],
            references=case.references,
            claims=_claims(row, {"answer_vs_chunks": "the chunks", "answer_vs_reference": "the reference"}),
            missed=_missed(row),
            chunks=list(_chunks(row)),
            scores=scores,
            baseline=self._earlier_answer(case, row.repeat),
            trace_url=trace_url(self._run, row),
        )

    def _reckonings(self, row: Row) -> Iterator[Reckoning]:
        for name, term in self._terms.items():
            if score := row.scores.get(name):
                held = term.held_to_pass_mark or name == self._lead
                low = held and score.value is not None and not passes(score.value, self._pass_mark, term)
                yield Reckoning(name, score.status, score.value, score.reason or "", low)

    def _status(self, row: Row, scores: list[Reckoning], missed_threshold: bool) -> Status:
        """A row is judged by the run's lead metric, or by the first that applies to it."""
        lead = next((score for score in scores if score.value is not None), None)
        if missed_threshold:
            return "failed"
        if lead is None or row.diagnosis == "unmeasured":
            return "unmeasured"
        if lead.low:
            return "failed"
        return "passed" if row.diagnosis == "healthy" else "flawed"

    def _earlier_answer(self, case: Case, repeat: int) -> Earlier | None:
        """As in a comparison, a reworded question is another question, unless one side has no wording."""
        asked = (case.user_input, *(turn.content for turn in case.history))
        keys = [(case.id, *asked), (None, *asked), (case.id, "")] if case.user_input else [(case.id,)]
        answers = next((self._earlier[key] for key in keys if key in self._earlier), None)
        return answers[min(repeat, len(answers) - 1)] if answers else None


def _earlier_answers(db: Database, run_id: str) -> dict[tuple[str | None, ...], list[Earlier]]:
    scores: dict[int, dict[str, float]] = defaultdict(dict)
    for position, metric, value in db.execute(_EARLIER_SCORES, [run_id]).fetchall():
        scores[position][metric] = value
    answers: dict[tuple[str | None, ...], list[Earlier]] = defaultdict(list)
    for found in select(db, _EARLIER, run_id):
        earlier = Earlier(found["response"], found["error"], found["diagnosis"], scores[found["position"]])
        asked = (found["user_input"], *(turn["content"] for turn in found["history"]))
        for key in ((found["case_id"], *asked), (None, *asked), (found["case_id"],)):
            answers[key].append(earlier)
    return dict(answers)


def _remarks(row: Row) -> Iterator[str]:
    if not row.case.answerable:
        yield "The documents do not answer this question, so the system should decline."
    if row.declined:
        yield "The system declined to answer."
    if row.answer.retrieved_contexts == ():
        yield "The system retrieved nothing."
    if row.answer.retrieved_ids is not None and (
        lost := [name for name in row.case.expected_ids if not has_id(row.answer.retrieved_ids, name)]
    ):
        yield f"Expected, but not retrieved: {', '.join(lost)}."


def _claims(row: Row, checks: dict[Check, str]) -> list[Claim]:
    """Joins checks by the claim's text, since with alternative references they may be of different claims."""
    rulings: dict[str, dict[str, Ruling]] = defaultdict(dict)
    for check, against in checks.items():
        for verdict in row.verdicts.get(check, ()):
            ranks = [source + 1 for source in verdict.sources] if check.endswith("chunks") else []
            rulings[verdict.claim][check] = Ruling(verdict.verdict, against, verdict.reason, ranks)
    return [Claim(text, list(by_check.values())) for text, by_check in rulings.items()]


def _missed(row: Row) -> list[Claim]:
    claims = _claims(row, {"reference_vs_answer": "the answer", "reference_vs_chunks": "the chunks"})
    if row.declined and "reference_vs_answer" not in row.verdicts:
        # No judge is asked what a refusal lacks.
        declined = Ruling("absent", "the answer", "The system declined.", [])
        claims = [Claim(claim.text, [declined, *claim.rulings]) for claim in claims]
    return [claim for claim in claims if any(ruling.verdict != "supported" for ruling in claim.rulings)]


def _chunks(row: Row) -> Iterator[Chunk]:
    texts, ids = row.answer.retrieved_contexts or (), row.answer.retrieved_ids or ()
    by_reference, by_answer = (row.verdicts.get(check, ()) for check in ("reference_vs_chunks", "answer_vs_chunks"))
    marked = {
        "supports the reference": supporting_sources(by_reference),
        "contradicts the reference": {
            at for one in by_reference if one.verdict == "contradicted" for at in one.sources
        },
        "supports the answer": supporting_sources(by_answer),
    }
    # Lists of different lengths do not say which id is which chunk's.
    ids = ids if not texts or len(ids) == len(texts) else ()
    for place in range(len(texts) or len(ids)):
        document = ids[place] if ids else None
        expected = document is not None and has_id(row.case.expected_ids, document)
        marks = ["expected"] * expected + [mark for mark in marked if place in marked[mark]]
        yield Chunk(place + 1, document, texts[place] if texts else None, marks)


# Rows that could not be measured come first only where they cost the run its coverage.
_WORST = """
SELECT case_id, value, diagnosis, user_input
FROM stored.answers LEFT JOIN (SELECT * FROM stored.scores WHERE metric = $metric) USING (run_id, position)
WHERE run_id = $run AND (diagnosis != 'healthy' OR $sign * value < $sign * $mark)
QUALIFY row_number() OVER (PARTITION BY case_id ORDER BY $sign * value NULLS LAST, position) = 1
ORDER BY (diagnosis = 'unmeasured') = $covered, $sign * value NULLS LAST, position LIMIT $most
"""


class WorstRow(NamedTuple):
    id: str
    value: float | None  # on the run's lead metric
    diagnosis: str
    question: str


def worst_rows(db: Database, run: Run, most: int) -> list[WorstRow]:
    """Among those with a fault or under the pass mark, each question once."""
    if run.summary is None:
        return []
    metric = lead_metric(run)
    sign = -1 if metric and explain(metric, run).lower_is_better else 1
    given: dict[str, object] = {"run": run.run_id, "metric": metric, "sign": sign, "most": most}
    given |= {"mark": run.summary.pass_mark, "covered": run.summary.covered}
    return [WorstRow(*found) for found in db.execute(_WORST, given).fetchall()]


def rows_of_question(db: Database, run: Run, case_id: str) -> list[Row]:
    query = "SELECT position FROM stored.answers WHERE run_id = ? AND case_id = ? ORDER BY position"
    positions = [position for (position,) in db.execute(query, [run.run_id, case_id]).fetchall()]
    if not positions:
        raise InputError(
            f"Run {run.run_id} has no row with the id `{shorten(case_id, 80)}`. "
            f"`ragmeter show {run.run_id}` lists the worst rows, and with --json all."
        )
    return [row for position in positions for row in read_rows(db, run.run_id, range(position, position + 1))]
