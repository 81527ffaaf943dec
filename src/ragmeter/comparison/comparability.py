"""Whether two sets of scores were measured alike: by the same judge, formulas and versions of the metrics."""

from collections.abc import Iterable, Mapping

from pydantic import JsonValue

from ragmeter.errors import InputError
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.overall import OVERALL
from ragmeter.models.rows import Case, Row
from ragmeter.models.runs import Provenance, Run
from ragmeter.utils.text import digest

# Stored calibrations are keyed by these values in this order.
_JUDGE_PARTS = {
    "epoch": "a judge that has since changed behind its name",
    "prompt_version": "another judge, or other prompts",
    "judge": "another judge",
    "embeddings": "another embedding model",
}
_COLUMN = "measured_with"
_LOWER_IS_BETTER = ":lower"  # after the digest

Digests = frozenset[tuple[str, str]]  # of metric and digest: a file that was put together may have several for a metric


def measured_with(provenance: Provenance, metric: str) -> dict[str, JsonValue]:
    """All that decides one metric's scores beside the answers, keyed by the words for a change in it."""
    known = built_in(metric)
    found: dict[str, JsonValue] = {}
    if _uses_models(provenance, metric):
        found |= {words: provenance.judge.get(part) for part, words in _JUDGE_PARTS.items()}
    if metric == OVERALL:
        found["other weights"] = provenance.formulas
    elif known and known.name == "answer_correctness":
        found["other weights"] = {key: value for key, value in provenance.formulas.items() if key != "weights"}
    version = provenance.metrics.get(metric)
    return found | {f"another version of {metric}": version.version if version else None}


def _uses_models(provenance: Provenance, metric: str) -> bool:
    if known := built_in(metric):
        return bool(known.models)
    return not provenance.section("custom", metric).get("function")


def mismatch(base: Provenance, candidate: Provenance, metrics: list[str]) -> str | None:
    """The first way in which the base was measured otherwise."""
    for metric in metrics:
        before, now = measured_with(base, metric), measured_with(candidate, metric)
        if changed := [words for words in now if before.get(words) != now[words]]:
            return changed[0]
    return None


def measured_otherwise(base: Run, candidate: Provenance) -> str | None:
    if not (base.summary and base.provenance.judge and candidate.judge):
        return None  # imported scores do not say what made them
    scored = [name for name, metric in base.summary.metrics.items() if metric.scored and name in candidate.metrics]
    return mismatch(base.provenance, candidate, scored)


def require_comparable(base: Run, candidate: Provenance) -> None:
    if how := measured_otherwise(base, candidate):
        raise InputError(
            f"Run {base.run_id} was scored with {how}, so a difference would not be the system's. "
            "With --rejudge, `gate` and `compare` judge its stored answers again, without asking the system."
        )


def digests_of_run(provenance: Provenance) -> Digests:
    """Users commit exports as baselines, so the digests must stay as they are from one release to the next."""
    if not provenance.judge:
        return frozenset()
    # A file travels to machines that reach the same judge at another address, and that count its epochs anew.
    judge = {part: _without_address(found) for part, found in provenance.judge.items() if part != "epoch"}
    portable = provenance.model_copy(update={"judge": judge})
    return frozenset(
        (
            name,
            digest([*measured_with(portable, name).values()], 8) + (_LOWER_IS_BETTER if metric.lower_is_better else ""),
        )
        for name, metric in provenance.metrics.items()
    )


def _without_address(identity: JsonValue) -> JsonValue:
    if not isinstance(identity, Mapping):
        return identity
    return {key: value for key, value in identity.items() if key != "base_url"}


def measured_with_field(digests: Digests, row: Row) -> dict[str, JsonValue]:
    """Nothing for imported scores, which keep whatever digest they came with."""
    by_metric = dict(digests)
    scored = (name for name, score in row.scores.items() if score.status == "scored" and name in by_metric)
    return {_COLUMN: " ".join(f"{name}={by_metric[name]}" for name in scored)} if digests else {}


def digests_of_file(cases: Iterable[Case]) -> Digests:
    cells = {cell for case in cases if isinstance(cell := case.extra.get(_COLUMN), str)}
    words = (word.partition("=") for cell in cells for word in cell.split())
    return frozenset((metric, digested) for metric, _, digested in words if digested)


def stated_directions(digests: Digests) -> dict[str, bool]:
    """For each metric, whether lower is better."""
    return {metric: digested.endswith(_LOWER_IS_BETTER) for metric, digested in digests}


def require_same_digests(both: str, base: Digests, candidate: Digests) -> None:
    shared = dict(base).keys() & dict(candidate).keys()
    if differing := sorted({metric for metric, _ in base ^ candidate if metric in shared}):
        raise InputError(
            f"The scores of {both} come from different judges, prompts, weights or metric versions "
            f"({', '.join(differing)}), so a difference would not be the system's. Judge a file's answers again with "
            f"`ragmeter score FILE --profile P --out NEW_FILE`. If only a name has changed, delete the file's column "
            f"`{_COLUMN}`."
        )
