"""Abstention: 1 where the system declined an unanswerable question or answered an answerable one."""

from ragmeter.judge.evidence import Evidence
from ragmeter.metrics.metric import Metric
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score


async def _score(evidence: Evidence, _: ScoringSettings) -> Score:
    declined, answerable = await evidence.declined(), evidence.case.answerable
    did, kind = "declined" if declined else "answered", "answerable" if answerable else "unanswerable"
    return Score.of(float(declined != answerable), f"The system {did} an {kind} question.")


ABSTENTION = Metric("abstention", _score)
