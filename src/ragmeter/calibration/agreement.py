"""A judge's verdicts against labels, against a second judging, and against another judge."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from scipy.cluster.hierarchy import DisjointSet

from ragmeter.calibration.verdicts import PassMark, pass_mark_for, scored
from ragmeter.dataset.cases import derived_id
from ragmeter.models.calibration import Disagreement, JudgeDifference, MetricAgreement, Noise, TunedThreshold
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run
from ragmeter.stats.agreement import agreement, compare_judges, tune_threshold
from ragmeter.stats.intervals import estimate_mean

GOOD_FROM = 0.5  # a label between 0 and 1, such as the mean of several people's
_WORST = 10


@dataclass(frozen=True)
class Judged:
    """One judge's scores. Each row's case has its labels, and a position means the same row for every judge."""

    run: Run
    rows: Sequence[Row]

    @property
    def coverage_floor(self) -> float:
        assert self.run.summary is not None
        return self.run.summary.coverage_floor

    def labelled(self, metric: str) -> list[Row]:
        return [row for row in self.rows if metric in row.case.labels]


def measure_agreement(judged: Judged, metric: str) -> MetricAgreement:
    pass_mark, rows = pass_mark_for(judged.run, metric), judged.labelled(metric)
    pairs, failed = scored(rows, metric), [row for row in rows if _judge_failed(row, metric)]
    counts = MetricAgreement(
        standing="unmeasured",
        pass_mark=pass_mark.mark,
        labels=len(pairs),
        failed=len(failed),
        not_applicable=len(rows) - len(pairs) - len(failed),
        reason=_commonest_reason(failed or ([] if pairs else rows), metric),
    )
    # The rows on which a judge fails are likely its hardest, so the rest would flatter it.
    if not pairs or len(pairs) / (len(pairs) + len(failed)) < judged.coverage_floor:
        return counts
    scores, good = [pass_mark.oriented(value) for _, value in pairs], [_good(row, metric) for row, _ in pairs]
    groups = clusters([row for row, _ in pairs])
    found = agreement(scores, good, groups, pass_mark.oriented(pass_mark.mark))
    figures: dict[str, object] = {
        "standing": found.standing,
        "agreement": found.rate.mean,
        "ci": (found.rate.low, found.rate.high),
        "kappa": found.kappa,
        "auc": found.auc,
        "confusion": asdict(found.confusion),
        "labels_needed": found.labels_needed,
        "disagreements": _disagreements(pairs, metric, pass_mark),
    }
    if tuned := tune_threshold(scores, good, groups):
        held_out = tuned.held_out
        figures["threshold"] = TunedThreshold(
            value=pass_mark.oriented(tuned.value), agreement=held_out.mean, ci=(held_out.low, held_out.high)
        )
    return counts.model_copy(update=figures)


def measure_noise(first: Judged, again: Judged, metric: str) -> Noise:
    pass_mark, both = pass_mark_for(first.run, metric), _scored_by_both(first.rows, again.rows, metric)
    failed = len({row.position for row in (*first.rows, *again.rows) if _judge_failed(row, metric)})
    if not both or len(both) / (len(both) + failed) < first.coverage_floor:
        return Noise(rows=len(both), failed=failed)
    flips = [pass_mark.passes(before) != pass_mark.passes(after) for _, before, after in both]
    rate = estimate_mean(flips, range(len(flips)), clusters([row for row, _, _ in both]))
    return Noise(
        rows=len(both),
        failed=failed,
        flips=sum(flips),
        flip_rate=rate.mean,
        ci=(rate.low, rate.high),
        mean_change=fmean(abs(after - before) for _, before, after in both),
    )


def measure_difference(first: Judged, second: Judged, metric: str) -> JudgeDifference | None:
    both = _scored_by_both(first.labelled(metric), second.labelled(metric), metric)
    if not both:
        return None
    # As verdicts, since each judge has its own pass mark.
    one, other = pass_mark_for(first.run, metric), pass_mark_for(second.run, metric)
    found = compare_judges(
        [float(one.passes(value)) for _, value, _ in both],
        [float(other.passes(value)) for _, _, value in both],
        [_good(row, metric) for row, _, _ in both],
        clusters([row for row, _, _ in both]),
    )
    return JudgeDifference(n=found.n, difference=found.difference, ci=(found.low, found.high), p_value=found.p_value)


def clusters(rows: Sequence[Row]) -> list[Hashable]:
    """A key for each row. Rows share one if a chain of common groups, ids or questions links them."""
    linked: DisjointSet[Hashable] = DisjointSet(row.case.id for row in rows)
    for case in (row.case for row in rows):
        for kind, link in (("question", derived_id(case.user_input, case.history)), ("group", case.group)):
            if link:
                linked.add((kind, link))
                linked.merge(case.id, (kind, link))
    return [linked[row.case.id] for row in rows]


def _good(row: Row, metric: str) -> bool:
    return row.case.labels[metric] >= GOOD_FROM


def _judge_failed(row: Row, metric: str) -> bool:
    return metric in row.scores and row.scores[metric].status == "failed" and row.answer.error is None


def _commonest_reason(rows: Sequence[Row], metric: str) -> str | None:
    reasons = Counter(row.scores[metric].reason if metric in row.scores else "It was not scored." for row in rows)
    return reasons.most_common(1)[0][0] if reasons else None


def _scored_by_both(first: Sequence[Row], second: Sequence[Row], metric: str) -> list[tuple[Row, float, float]]:
    others = {row.position: value for row, value in scored(second, metric)}
    return [(row, value, others[row.position]) for row, value in scored(first, metric) if row.position in others]


def _disagreements(pairs: Sequence[tuple[Row, float]], metric: str, pass_mark: PassMark) -> tuple[Disagreement, ...]:
    wrong = [(row, value) for row, value in pairs if pass_mark.passes(value) != _good(row, metric)]
    wrong.sort(key=lambda pair: -abs(pass_mark.oriented(pair[1]) - _good(pair[0], metric)))
    return tuple(
        Disagreement(
            id=row.case.id,
            user_input=row.case.user_input,
            response=row.answer.response,
            label="pass" if _good(row, metric) else "fail",
            score=value,
            reason=row.scores[metric].reason,
        )
        for row, value in wrong[:_WORST]
    )
