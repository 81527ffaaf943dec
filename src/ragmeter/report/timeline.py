"""A profile's drift series up to a run: what happened along it, and a chart for each metric."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import nan
from typing import Literal

from markupsafe import Markup
from matplotlib.axes import Axes

from ragmeter.drift.history import summary_of
from ragmeter.models.drift import MetricDrift, Point
from ragmeter.models.runs import Run
from ragmeter.report.charts import ACCENT, BAD, CARD, INK, MUTED, canvas, svg
from ragmeter.report.data import ReportData
from ragmeter.report.wording import Term, mean_cell
from ragmeter.utils.formatting import Table

_RUNS_SHOWN = 90
_MARKERS = {"index": "v", "judge": "s"}
_JUDGE_PARTS = {
    "judge": "The judge changed.",
    "embeddings": "The judge's embedding model changed.",
    "epoch": "A change of the judge behind its name was accepted.",
}


@dataclass(frozen=True)
class Event:
    place: int
    kind: Literal["index", "judge"]
    message: str


class Timeline:
    def __init__(self, data: ReportData) -> None:
        self._series, self._drift = data.series, data.drift
        self.runs = data.series[-_RUNS_SHOWN:]
        self.events = list(_events(self.runs))
        if self._drift and self._drift.judge_changed:
            message = "After this run the judge changed behind its name, so later runs are left out."
            self.events.append(Event(len(self.runs) - 1, "judge", message))

    def has(self, metric: str) -> bool:
        return sum(summary_of(run, metric).mean is not None for run in self.runs) > 1

    def table(self, terms: Mapping[str, Term]) -> Table:
        rows = [
            (
                f"{run.started_at:%Y-%m-%d %H:%M}",
                run.run_id,
                *(mean_cell(summary_of(run, name)) for name in terms),
                " ".join(event.message for event in self.events if event.place == place),
            )
            for place, run in enumerate(self.runs)
        ]
        columns = ("Started", "Run", *(term.title for term in terms.values()), "Events")
        return Table(columns, rows[::-1], tuple(range(2, len(terms) + 2)))

    def chart(self, metric: str, term: Term) -> Markup:
        summaries = [summary_of(run, metric) for run in self.runs]
        places, last = range(len(summaries)), len(summaries) - 1
        means = [nan if found.mean is None else found.mean for found in summaries]
        lows, highs = zip(*(found.ci or (nan, nan) for found in summaries), strict=True)
        with canvas(320, 160, left=32, right=10, top=12, bottom=24) as axes:
            axes.fill_between(places, lows, highs, color=ACCENT, alpha=0.14, linewidth=0)
            axes.plot(places, means, color=ACCENT, linewidth=1.8, marker="o", markersize=3 if last < 45 else 1.5)
            axes.plot(last, means[-1], marker="o", markersize=8, color=ACCENT, mec=CARD, clip_on=False)
            if self._drift and metric in self._drift.metrics:
                self._draw_drift(axes, self._drift.metrics[metric])
            self._draw_events(axes)
            low, high = axes.get_ylim()
            # Never so narrow a range that noise looks like a cliff.
            middle, half = (low + high) / 2, max((high - low) / 2, 0.1)
            axes.set(xlim=(-0.5, last + 0.5), ylim=(max(middle - half, -0.03), min(middle + half, 1.03)))
            axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
            axes.grid(axis="y")
            axes.set_xticks([0, last], [f"{self.runs[place].started_at:%Y-%m-%d}" for place in (0, last)])
            for text, side in zip(axes.get_xticklabels(), ("left", "right"), strict=True):
                text.set(horizontalalignment=side)
            return svg(axes, f"{term.title} over {len(self.runs)} runs. The table of runs below has the same numbers.")

    def _draw_drift(self, axes: Axes, drift: MetricDrift) -> None:
        end = len(self.runs) - 0.5
        if drift.baseline is not None and drift.first:
            start = max(self._place(drift.first), 0) - 0.5
            axes.plot([start, end], [drift.baseline] * 2, color=INK, linewidth=1, linestyle=(0, (4, 3)))
        for alarm in drift.alarms:
            stop = self._place(alarm.cleared) - 0.5 if alarm.cleared else end
            if stop > 0:
                axes.axvspan(self._place(alarm.since) - 0.5, stop, color=BAD, alpha=0.14, linewidth=0)
            if (raised := self._place(alarm.raised)) >= 0:
                at = axes.get_xaxis_transform()
                axes.plot(raised, 0, transform=at, marker="X", markersize=10, color=BAD, mec=CARD, clip_on=False)

    def _draw_events(self, axes: Axes) -> None:
        at = axes.get_xaxis_transform()
        for kind, marker in _MARKERS.items():
            if places := [event.place for event in self.events if event.kind == kind]:
                axes.vlines(places, 0, 1, transform=at, color=MUTED, linewidth=1, linestyle=":")
                heights = [1.0 if kind == "index" else 0.92] * len(places)
                axes.plot(places, heights, transform=at, ls="", marker=marker, color=INK, mew=0, clip_on=False)

    def _place(self, point: Point) -> int:
        """Negative before the runs that are shown."""
        ids = [run.run_id for run in self._series]
        return (ids.index(point.run_id) if point.run_id in ids else -1) - (len(ids) - len(self.runs))


def _events(runs: Sequence[Run]) -> Iterator[Event]:
    # A nightly run may name no version, and that is no rebuild.
    version = runs[0].index_version if runs else None
    for place, (before, run) in enumerate(pairwise(runs), 1):
        if run.index_version not in (None, version):
            version = run.index_version
            yield Event(place, "index", f"The index was rebuilt, as version {version}.")
        old, new = before.provenance.judge, run.provenance.judge
        if changed := [message for part, message in _JUDGE_PARTS.items() if old.get(part) != new.get(part)]:
            yield Event(place, "judge", changed[0] if old and new else "Imported and measured scores meet here.")
