"""An export carries a digest of each score's yardstick, so that a file too can show that it was measured otherwise."""

from collections.abc import Iterable, Mapping

from pydantic import JsonValue

from ragmeter.compare.yardstick import yardstick
from ragmeter.errors import InputError
from ragmeter.records import Case, Row
from ragmeter.run.records import Provenance
from ragmeter.text import digest

_COLUMN = "measured_with"
_LOWER_IS_BETTER = ":lower"  # after the digest

Stamps = frozenset[tuple[str, str]]  # of metric and digest: a file that was put together may have several for a metric


def stamps_of_run(provenance: Provenance) -> Stamps:
    """Users commit exports as baselines, so the digests must stay as they are from one release to the next."""
    if not provenance.judge:
        return frozenset()
    # A file travels to machines that reach the same judge at another address, and that count its epochs anew.
    judge = {part: _without_address(found) for part, found in provenance.judge.items() if part != "epoch"}
    portable = provenance.model_copy(update={"judge": judge})
    return frozenset(
        (name, digest([*yardstick(portable, name).values()], 8) + (_LOWER_IS_BETTER if metric.lower_is_better else ""))
        for name, metric in provenance.metrics.items()
    )


def _without_address(identity: JsonValue) -> JsonValue:
    if not isinstance(identity, Mapping):
        return identity
    return {key: value for key, value in identity.items() if key != "base_url"}


def stamp_field(stamps: Stamps, row: Row) -> dict[str, JsonValue]:
    """Nothing for imported scores, which keep whatever stamp they came with."""
    digests = dict(stamps)
    scored = (name for name, score in row.scores.items() if score.status == "scored" and name in digests)
    return {_COLUMN: " ".join(f"{name}={digests[name]}" for name in scored)} if stamps else {}


def stamps_of_file(cases: Iterable[Case]) -> Stamps:
    cells = {cell for case in cases if isinstance(cell := case.extra.get(_COLUMN), str)}
    words = (word.partition("=") for cell in cells for word in cell.split())
    return frozenset((metric, digested) for metric, _, digested in words if digested)


def stated_directions(stamps: Stamps) -> dict[str, bool]:
    """For each metric, whether lower is better."""
    return {metric: digested.endswith(_LOWER_IS_BETTER) for metric, digested in stamps}


def require_same_stamps(both: str, base: Stamps, candidate: Stamps) -> None:
    shared = dict(base).keys() & dict(candidate).keys()
    if differing := sorted({metric for metric, _ in base ^ candidate if metric in shared}):
        raise InputError(
            f"The scores of {both} come from different judges, prompts, weights or metric versions "
            f"({', '.join(differing)}), so a difference would not be the system's. Judge a file's answers again with "
            f"`ragmeter score FILE --profile P --out NEW_FILE`. If only a name has changed, delete the file's column "
            f"`{_COLUMN}`."
        )
