"""One attempt at a run: its services, its journal and its record in the store. Any thread may call it."""

import math
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from types import TracebackType
from typing import Literal, Self

from ragmeter.calibration.status import with_judge_notes
from ragmeter.errors import RagmeterError
from ragmeter.evaluation.clients import CACHE_FILE, ask_index, check_reachable, index_facts, needed_models, open_system
from ragmeter.evaluation.plan import Plan, describe
from ragmeter.evaluation.resume import refuse_if_changed
from ragmeter.evaluation.stages import Pipeline
from ragmeter.evaluation.summary import summarise, total_usage
from ragmeter.judge.canary import current_epoch
from ragmeter.judge.client import JudgeClient, open_judge
from ragmeter.metrics.metric import Metric
from ragmeter.models.rows import Call, Row
from ragmeter.models.runs import Run, Summary
from ragmeter.store.rows import row_changes, row_removals, run_call_changes
from ragmeter.store.runs import run_changes
from ragmeter.store.store import Store
from ragmeter.store.unfinished import Journal, Workspace
from ragmeter.utils.concurrency import LoopThread

# Prefect's server spends about 50 ms of CPU on a task, so a run keeps to about this many at any size.
_MOST_TASKS = 150
_TASKS_BESIDE_METRICS = 3
_SMALLEST_BATCH = 25
_LARGE_BATCH = 100  # loaded at once: DuckDB keeps all that one connection loads in memory


class Session:
    """Making one checks that the run can start. Entering it starts the run, and leaving records how it ended.

    With `save` off nothing is stored, and with `cache` off the judge's cache is neither read nor written.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        *,
        kind: Literal["run", "score"] = "run",
        resumed: Run | None = None,
        save: bool = True,
        cache: bool = True,
        flow_run_id: str | None = None,
        make_panel: Callable[..., JudgeClient] | None = None,
    ) -> None:
        self.plan = plan
        self.store = store
        self._save = save
        self._resumed = resumed is not None
        profile, options = plan.profile, plan.options
        run_id = resumed.run_id if resumed else secrets.token_hex(6)
        self._workspace = Workspace(store.home, run_id)
        self._journal = Journal(self._workspace.journal if save else None)
        if resumed:
            refuse_if_changed(resumed, plan, self._journal)
        self._sut = open_system(plan)
        check_reachable(plan, self._sut)
        self.client = (make_panel or partial(open_judge, profile.judge, profile.embeddings))(
            cache=store.home / CACHE_FILE if cache else None,
            epoch=current_epoch(store.home, profile.judge),
            spent=self._journal.spent(),
        )
        if models := needed_models(plan):
            self.client.prepare(models)
        self.run = Run(
            run_id=run_id,
            kind=kind,
            profile=profile.name,
            label=options.label,
            status="running",
            monitored=options.monitor,
            index_version=options.index_version,
            started_at=resumed.started_at if resumed else datetime.now(UTC),
            provenance=describe(plan, self.client.identity, index_facts(plan), flow_run_id),
        )
        self._rows: dict[int, Row] = {}
        self._index_notes: list[str] = []
        self.remarks: list[str] = []  # from the steps that follow a completed run

    def __enter__(self) -> Self:
        if self.run.kind == "run":
            self._probe_index()
        if self._save:
            self._workspace.claim()
        try:
            if self._resumed:  # every row is stored anew, and recorded answers may have become fewer
                self.store.write(row_removals(self.run.run_id))
            self._write_run()
        except BaseException:
            self._workspace.release(finished=False)
            raise
        self.pipeline = Pipeline(self.run.run_id, self.plan, self._sut, self.client, self._journal)
        self.loop = LoopThread()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.loop.close(self.pipeline.aclose)
        if self.run.status == "running":
            cause = self.pipeline.stopped_by or error
            stopped = isinstance(cause, Exception)
            # On a full disk this fails too. The released lock then shows that the run is no longer running.
            with suppress(RagmeterError):
                self._update(status="stopped" if stopped else "interrupted", reason=str(cause) if stopped else None)
            if error and self._save and self.run.kind == "run":
                error.add_note(f"Run {self.run.run_id} is unfinished, and nothing is lost: add --resume to go on.")
        never_resumed = self.run.kind == "score" and self.run.status != "running"
        self._workspace.release(finished=self.run.status == "completed" or never_resumed)

    def batches(self) -> list[range]:
        rows = len(self.plan.questions)
        most = max(1, _MOST_TASKS // (len(self.plan.metrics) + _TASKS_BESIDE_METRICS))
        size = max(_SMALLEST_BATCH, math.ceil(rows / most))
        return [range(start, min(start + size, rows)) for start in range(0, rows, size)]

    def query(self, batch: range) -> None:
        self.loop.run(self.pipeline.query(batch))

    def capture(self, batch: range) -> None:
        self.loop.run(self.pipeline.capture(batch))

    def judge(self, batch: range, metric: Metric) -> None:
        self.loop.run(self.pipeline.judge(batch, metric))

    def keep(self, batch: range) -> None:
        """Diagnoses a judged batch and spools it."""
        rows = self.loop.run(self.pipeline.finish(batch))
        if self._save:
            try:
                self.store.write(row_changes(self.run.run_id, rows))
            except RagmeterError as error:
                self.pipeline.stopped_by = self.pipeline.stopped_by or error
                raise
            if len(batch) >= _LARGE_BATCH:
                self.store.load()
        self._rows.update({row.position: row for row in rows})

    @property
    def rows(self) -> list[Row]:
        return [self._rows[position] for position in sorted(self._rows)]

    def aggregate(self) -> Summary:
        notes = [*self.plan.notes(), *self._index_notes, *self.pipeline.notes(), *self.client.notes()]
        summary = summarise(self.rows, self.plan.profile, self.run.provenance.metrics, notes)
        return with_judge_notes(summary, self.store, self.run, self.rows, self.client.facts())

    def complete(self, summary: Summary) -> Run:
        metrics = {name: version for name, version in self.run.provenance.metrics.items() if name in summary.metrics}
        provenance = self.run.provenance.model_copy(update={"metrics": metrics, "judge_facts": self.client.facts()})
        self._update(status="completed", finished_at=datetime.now(UTC), summary=summary, provenance=provenance)
        return self.run

    def add_usage(self, calls: Sequence[Call]) -> None:
        """Records what a completed run paid for beside its rows."""
        if calls and (summary := self.run.summary):
            self.store.write(run_call_changes(self.run.run_id, calls))
            self._update(summary=summary.model_copy(update={"usage": summary.usage + total_usage(calls)}))

    def notices(self) -> tuple[str, ...]:
        if self._save and self.store.has_waiting_results() and not self.store.load():
            held = f"{self.store.path} is held by another program. The results wait in the spool, and load later."
            return (*self.remarks, held)
        return tuple(self.remarks)

    def evaluate(self) -> Run:
        """The whole run in this thread, without Prefect."""
        self.loop.run(self.pipeline.answer_and_judge(self.batches()))
        for batch in self.batches():
            self.keep(batch)
        return self.complete(self.aggregate())

    def _probe_index(self) -> None:
        probed = ask_index(self.plan)
        self._index_notes = probed.notes()
        provenance = self.run.provenance.model_copy(update={"index": index_facts(self.plan, probed.recorded())})
        self.run = self.run.model_copy(update={"provenance": provenance})

    def _update(self, **fields: object) -> None:
        before, self.run = self.run, self.run.model_copy(update=fields)
        try:
            self._write_run()
        except BaseException:
            self.run = before
            raise

    def _write_run(self) -> None:
        if self._save:
            self.store.write(run_changes(self.run))
            self.store.load()
