"""Whether two runs were measured alike."""

from pydantic import JsonValue

from ragmeter.errors import InputError
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.overall import OVERALL
from ragmeter.run.records import Provenance, Run

# Stored calibrations are keyed by these values in this order.
_JUDGE_PARTS = {
    "epoch": "a judge that has since changed behind its name",
    "prompt_version": "another judge, or other prompts",
    "judge": "another judge",
    "embeddings": "another embedding model",
}


def yardstick(provenance: Provenance, metric: str) -> dict[str, JsonValue]:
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
        before, now = yardstick(base, metric), yardstick(candidate, metric)
        if changed := [words for words in now if before.get(words) != now[words]]:
            return changed[0]
    return None


def measured_otherwise(base: Run, candidate: Provenance) -> str | None:
    if not (base.summary and base.provenance.judge and candidate.judge):
        return None  # imported scores do not say what made them
    scored = [name for name, metric in base.summary.metrics.items() if metric.scored and name in candidate.metrics]
    return mismatch(base.provenance, candidate, scored)


def require_same_yardstick(base: Run, candidate: Provenance) -> None:
    if how := measured_otherwise(base, candidate):
        raise InputError(
            f"Run {base.run_id} was scored with {how}, so a difference would not be the system's. "
            "With --rejudge, `gate` and `compare` judge its stored answers again, without asking the system."
        )
