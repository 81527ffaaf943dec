"""What produced a run and what it cost. A report gets passed around, so it names no address and no header."""

from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from ragmeter.calibration.records import JudgeStanding
from ragmeter.calibration.wording import corrected_sentences
from ragmeter.report.blocks import Block, Table
from ragmeter.report.wording import latency_sentence, usage_sentence
from ragmeter.run.records import Run, Summary

_KINDS = {"run": "Asked live", "score": "Recorded answers", "import": "Scores imported from a file"}


def origin(run: Run) -> dict[str, str]:
    provenance = run.provenance
    judge, embeddings = (_table(provenance.judge, part) for part in ("judge", "embeddings"))
    system, facts, options = provenance.section("sut"), provenance.judge_facts, provenance.options
    weights = _table(provenance.formulas, "weights")
    found = {
        "Run": run.run_id,
        "Profile": run.profile,
        "Label": run.label,
        "Started": f"{run.started_at:%Y-%m-%d %H:%M} UTC",
        "Answers": _KINDS[run.kind],
        "System": _words([system.get("preset"), system.get("model")]),
        "Index version": run.index_version,
        "Index": _words({key: value for key, value in provenance.index.items() if key not in ("name", "version")}),
        "Golden set": _words([provenance.dataset, provenance.dataset_hash]),
        "Sample": _words([options.sample and f"{options.sample:,} questions", *options.categories]),
        "Judge": _words([judge.get("kind"), judge.get("model")]),
        "Judge answered as": _words(facts.get("models")),
        "Judge output": _words(facts.get("output_mode")),
        "Prompt version": _words(provenance.judge.get("prompt_version")),
        "Embeddings": _words(embeddings.get("model")),
        "Weights of overall": _words({name: weight for name, weight in weights.items() if weight}),
        "Git commit": provenance.git_commit,
        "ragmeter": provenance.ragmeter_version,
    }
    return {name: value for name, value in found.items() if value}


def trust_sentences(run: Run, standing: JudgeStanding) -> list[str]:
    if standing.notes:
        return [*standing.notes, *corrected_sentences(standing.corrected_pass_rates)]
    if run.kind == "import":
        return ["The scores were imported, so what judged them is not known."]
    return ["None of this run's scores can be calibrated against people's labels."]


def cost_blocks(run: Run, summary: Summary) -> Iterator[Block]:
    if run.kind == "import":
        yield "The scores were imported, so their cost is not known."
        return
    if run.finished_at:
        yield f"The run took {(run.finished_at - run.started_at).total_seconds():,.0f} s from start to end."
    if latency := latency_sentence(summary):
        yield latency
    yield usage_sentence(summary)
    if any(usage.prompt_tokens or usage.cost for usage in summary.usage):
        rows = [
            (
                usage.primitive,
                f"{usage.calls:,}",
                *("" if tokens is None else f"{tokens:,}" for tokens in (usage.prompt_tokens, usage.completion_tokens)),
                "no price" if usage.cost is None else f"{usage.cost:.4f}",
            )
            for usage in summary.usage
        ]
        yield Table(("Request", "Calls", "Tokens in", "Tokens out", "Cost"), rows, numeric=(1, 2, 3, 4))


def _table(settings: Mapping[str, JsonValue], key: str) -> dict[str, JsonValue]:
    found = settings.get(key)
    return found if isinstance(found, dict) else {}


def _words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {words}" for key, item in value.items() if (words := _words(item)))
    if isinstance(value, list):
        return ", ".join(filter(None, map(_words, value)))
    return "" if value is None else str(value)
