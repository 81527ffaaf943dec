"""The stages that a batch of rows goes through: query, capture, judge, finish. Use it on one event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ragmeter.errors import InputError, RagmeterError
from ragmeter.evaluation.plan import Plan
from ragmeter.judge.client import JudgeClient
from ragmeter.judge.evidence import Evidence
from ragmeter.judge.interface import listening
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.diagnosis import diagnose, recall_metric
from ragmeter.metrics.metric import Input, Metric
from ragmeter.metrics.overall import OVERALL, overall_score
from ragmeter.metrics.rephrase_fidelity import REPHRASE_FIDELITY
from ragmeter.metrics.scoring import score_row
from ragmeter.models.rows import Answer, Case, Row, Score
from ragmeter.store.unfinished import Journal, RowKey
from ragmeter.sut.client import Sut
from ragmeter.tracing.ids import trace_id, traceparent
from ragmeter.utils.concurrency import Lane, LoopThread, lasting_loop, together
from ragmeter.utils.progress import Progress

if TYPE_CHECKING:
    from ragmeter.tracing.capture import Capture


# Rows of one metric in progress. Enough to fill the judge's slots while some of them wait for embeddings.
_ROWS_PER_SLOT = 8
_LEAST_ROWS = 32


def _open_capture(plan: Plan) -> "Capture | None":
    langfuse = plan.profile.langfuse
    if not (plan.profile.sut and langfuse and langfuse.capture):
        return None
    from ragmeter.tracing.capture import Capture

    return Capture(langfuse, langfuse.capture)


class Pipeline:
    def __init__(self, run_id: str, plan: Plan, sut: Sut | None, client: JudgeClient, journal: Journal) -> None:
        self._run_id = run_id
        self._plan = plan
        self._sut = sut
        # A loop of its own, so that the work of judging does not count as the system's latency.
        self._asks_function = sut is not None and sut.url is None
        self._sut_loop = lasting_loop("system") if self._asks_function else LoopThread()
        self._client = client
        self._journal = journal
        rows, profile = len(plan.questions), plan.profile
        self.progress = Progress(({"Asking": rows} if sut else {}) | {"Judging": rows * len(plan.metrics)})
        self.stopped_by: RagmeterError | None = None
        if sut:  # a resume may come while the system is still down
            answered = {case_id for (case_id, _), answer in journal.answers.items() if answer.error is None}
            sut.control = next((case for case, _ in plan.questions if case.id in answered), None)
        self._exposure = Exposure(rows)
        self._capture = _open_capture(plan)
        self._answers: dict[int, Answer] = {}
        self._evidence: dict[int, list[Evidence]] = {}
        self._scores: dict[int, dict[str, Score]] = defaultdict(dict)
        self._asking = Lane(2 * profile.sut.concurrency if profile.sut else _LEAST_ROWS)
        width = max(_LEAST_ROWS, _ROWS_PER_SLOT * getattr(profile.judge, "concurrency", 1))
        width = max(width, getattr(client, "rows_at_once", 0))
        self._judging = {metric.name: Lane(width) for metric in plan.metrics}

    async def query(self, batch: range) -> None:
        async def ask(position: int) -> None:
            case, _ = self._plan.questions[position]
            if self._sut is None:
                assert case.recorded is not None  # the plan has checked
                self._answers[position] = case.recorded
                return
            key = self._key(position)
            if key not in self._journal.answers:
                await self._sut_loop.visit(self._ask(self._sut, case, key))
            self._answers[position] = self._journal.answers[key]
            self.progress.advance("Asking")

        await self._work_through(self._asking, batch, ask)

    async def capture(self, batch: range) -> None:
        """Settles what each answer shows of the system's inner steps, and makes it ready for the judge."""
        answers = {}
        for position in batch:
            answer = self._answers.pop(position)
            if answer.rephrased_query is not None and not answer.rephrased_query.strip():
                answer = answer.model_copy(update={"rephrased_query": None})
            answers[trace_id(self._run_id, *self._key(position))] = answer
        if self._capture:
            answers = await self._capture.complete(answers)
        for position, answer in zip(batch, answers.values(), strict=True):
            self._exposure.see(answer)
            self._evidence[position] = self._gather_evidence(position, answer)

    async def judge(self, batch: range, metric: Metric) -> None:
        async def score(position: int) -> None:
            try:
                found = await self._score(position, metric, self._evidence[position])
            except InputError as error:
                # Nobody asked for this metric, so the run does not stop for want of its model.
                if metric.name not in self._plan.optional_metrics:
                    raise
                found = Score.not_applicable(str(error))
            self._scores[position][metric.name] = found
            self.progress.advance("Judging")

        await self._work_through(self._judging[metric.name], batch, score)

    async def answer_and_judge(self, batches: Sequence[range]) -> None:
        """Every stage up to `finish`, for callers that have no tasks to run them in."""

        async def work_on(batch: range) -> None:
            await self.query(batch)
            await self.capture(batch)
            await together(*(self.judge(batch, metric) for metric in self._plan.metrics))

        await together(*map(work_on, batches))

    async def finish(self, batch: range) -> list[Row]:
        """Adds the overall score and the diagnosis, once every metric has judged the batch."""
        rephrases = await self._exposure.is_exposed("rephrased_query")
        names = [metric.name for metric in self._plan.metrics]
        kept = names if rephrases else [name for name in names if name not in self._plan.optional_metrics]
        rows = {}

        async def assemble(position: int) -> None:
            row = await self._probe_rephrase(self._assemble(position, kept))
            diagnosis = diagnose(row, self._plan.profile.scoring.pass_mark)
            rows[position] = row.model_copy(
                update={"diagnosis": diagnosis, "calls": tuple(self._journal.calls[self._key(position)])}
            )

        await self._work_through(Lane(_LEAST_ROWS), batch, assemble)
        return [rows[position] for position in batch]

    def notes(self) -> list[str]:
        return self._capture.notes() if self._capture else []

    async def aclose(self) -> None:
        if not self._asks_function:
            await asyncio.to_thread(self._sut_loop.close, self._sut.aclose if self._sut else None)
        await self._client.aclose()

    async def _ask(self, sut: Sut, case: Case, key: RowKey) -> None:
        """Runs on the system's loop, so that a reply is in the journal before the next request takes its slot."""
        self._journal.add_answer(key, await sut.ask(case, traceparent=traceparent(trace_id(self._run_id, *key))))

    def _assemble(self, position: int, names: list[str]) -> Row:
        evidence, judged = self._evidence.pop(position)[0], self._scores.pop(position)
        case, repeat = self._plan.questions[position]
        scores = {name: judged[name] for name in names}
        overall = overall_score(case, evidence.answer, scores, self._plan.profile.scoring.weights)
        matched = scores["answer_correctness"].details.get("reference") if "answer_correctness" in scores else None
        answered = evidence.answer.error is None and not self._plan.retrieval_only
        return Row(
            position=position,
            case=case.model_copy(update={"recorded": None}),
            repeat=repeat,
            answer=evidence.answer,
            declined=evidence.known_to_decline() if answered else None,
            scores={OVERALL: overall} | scores,
            verdicts=evidence.verdicts(matched if isinstance(matched, int) else None),
            trace_id=trace_id(self._run_id, case.id, repeat),
        )

    async def _probe_rephrase(self, row: Row) -> Row:
        """Where the rephrase looks harmful, asks again without it and notes the recall that it cost."""
        profile, fidelity = self._plan.profile, row.scores.get(REPHRASE_FIDELITY.name)
        if not (self._sut and profile.sut and profile.sut.without_rephrase and fidelity):
            return row
        metric = built_in(recall_metric(row) or "")
        recall = row.scores[metric.name].value if metric else None
        if not metric or recall in (None, 1) or fidelity.value is None or fidelity.value >= profile.scoring.pass_mark:
            return row
        key = self._key(row.position)
        if key not in self._journal.probes:
            self._journal.add_probe(key, await self._sut_loop.visit(self._sut.ask(row.case, without_rephrase=True)))
        evidence = self._gather_evidence(row.position, self._journal.probes[key])
        without = await self._score(row.position, metric, evidence)
        if without.value is None or recall is None:
            change: dict[str, Any] = {"reason": f"{fidelity.reason} The probe without it failed: {without.reason}"}
        else:
            change = {
                "reason": f"{fidelity.reason} Without it, {metric.name} is {without.value:.2f}, not {recall:.2f}.",
                "details": fidelity.details | {"recall_cost": without.value - recall},
            }
        return row.model_copy(
            update={"scores": row.scores | {REPHRASE_FIDELITY.name: fidelity.model_copy(update=change)}}
        )

    def _gather_evidence(self, position: int, answer: Answer) -> list[Evidence]:
        case, _ = self._plan.questions[position]
        return [Evidence(case, answer, judge, self._client.embedder) for judge in self._client.judges]

    async def _score(self, position: int, metric: Metric, evidence: list[Evidence]) -> Score:
        key = self._key(position)
        with listening(lambda call: self._journal.add_call(key, call.model_copy(update={"metric": metric.name}))):
            scoring = partial(score_row, metric, evidence, self._plan.profile.scoring)
            if self._capture:
                return await self._capture.score(evidence[0].answer, scoring, self._exposure.is_exposed)
            return await scoring(self._exposure.is_exposed)

    def _key(self, position: int) -> RowKey:
        case, repeat = self._plan.questions[position]
        return case.id, repeat

    async def _work_through(self, lane: Lane, batch: range, work: Callable[[int], Coroutine[Any, Any, None]]) -> None:
        """After an error that stops the run, no further row starts. Those under way finish, since they are paid for."""

        async def unless_stopped(position: int) -> None:
            try:
                if not self.stopped_by:
                    await work(position)
            except RagmeterError as error:
                self.stopped_by = self.stopped_by or error
                self._exposure.abandon(self.stopped_by)

        await lane.work_through(batch, unless_stopped)
        if self.stopped_by:
            raise self.stopped_by


_FIELDS: tuple[Input, ...] = ("retrieved_contexts", "retrieved_ids", "rephrased_query")


class Exposure:
    """One answer that has a field settles it. That none has is known only after the last answer."""

    def __init__(self, rows: int) -> None:
        self._outstanding = rows
        self._any_answered = False
        self._shown: set[Input] = set()
        self._settled = {field: asyncio.Event() for field in _FIELDS}
        self._abandoned: Exception | None = None

    def see(self, answer: Answer) -> None:
        self._outstanding -= 1
        self._any_answered |= answer.error is None
        for field in _FIELDS:
            if getattr(answer, field) is not None:
                self._shown.add(field)
            if field in self._shown or not self._outstanding:
                self._settled[field].set()

    def abandon(self, error: Exception) -> None:
        """The last answer will never come, so whoever waits for it gets the reason."""
        self._abandoned = error
        for settled in self._settled.values():
            settled.set()

    async def is_exposed(self, field: Input) -> bool | None:
        await self._settled[field].wait()
        if self._abandoned:
            raise self._abandoned
        return field in self._shown if self._any_answered else None
