"""Figures and sentences that read the same in the terminal, in Markdown and on a page."""

from ragmeter.metrics.diagnosis import CAUSES, Cause, is_diagnostic, leading_cause
from ragmeter.run.records import MetricSummary, Summary
from ragmeter.text import count

METRIC_COLUMNS = ("Metric", "Mean", "95% interval", "Scored", "Not applicable", "Failed")


def figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def interval(bounds: tuple[float, float] | None) -> str:
    return f"{bounds[0]:.3f} to {bounds[1]:.3f}" if bounds else ""


def metric_cells(name: str, metric: MetricSummary) -> list[str]:
    counts = (metric.scored, metric.not_applicable, metric.failed)
    return [name, figure(metric.mean), interval(metric.ci), *(f"{number:,}" for number in counts)]


def percent(share: float) -> str:
    """Rounded down, so that 94.96% never reads as the 95% that it missed."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def coverage_sentence(summary: Summary) -> str:
    measured = f"{percent(summary.coverage)} of {count(summary.row_count, 'row')} fully measured"
    if summary.covered:
        return f"{measured}."
    return f"Could not measure: only {measured}, under the floor of {percent(summary.coverage_floor)}."


def mend_first(summary: Summary) -> Cause | None:
    if not summary.covered and "unmeasured" in summary.diagnosis:
        return CAUSES["unmeasured"]
    # At full coverage nothing failed, so those are rows to which no metric applied.
    return leading_cause(summary.diagnosis | ({"unmeasured": 0} if summary.coverage == 1 else {}))


def diagnosis_sentence(summary: Summary) -> str:
    if (cause := mend_first(summary)) is None:
        if any(metric.scored and is_diagnostic(name) for name, metric in summary.metrics.items()):
            return "No row shows a fault."
        return "No metric was scored that tells which stage is at fault."
    stage = f", a {cause.stage} fault" if cause.stage else ""
    rows = f"{summary.diagnosis[cause.name]:,} of {count(summary.row_count, 'row')}"
    return f"The leading cause is {cause.name}{stage}: in {rows}, {cause.meaning}. {cause.remedy}"


def latency_sentence(summary: Summary) -> str | None:
    measured = {"Latency": summary.latency, "First token": summary.first_token}
    parts = [f"{what}: p50 {times.p50:.2f} s, p95 {times.p95:.2f} s." for what, times in measured.items() if times]
    return " ".join(parts) or None


def usage_sentence(summary: Summary) -> str:
    if not summary.usage:
        return "The judge made no call."
    tokens = sum((usage.prompt_tokens or 0) + (usage.completion_tokens or 0) for usage in summary.usage)
    costs = [usage.cost for usage in summary.usage if usage.cost is not None]
    parts = [count(sum(usage.calls for usage in summary.usage), "call")]
    parts += [count(tokens, "token")] if tokens else []
    parts += [f"a cost of {sum(costs):.4f}"] if costs else []
    return f"Judging took {', '.join(parts)}."
