"""The profile that evaluates the demo's server."""

import json
from pathlib import Path

from ragmeter.demo.index import CHUNKS_PER_ANSWER
from ragmeter.demo.server import MODEL
from ragmeter.judge.embedded.settings import DEFAULT_EMBEDDING_MODEL
from ragmeter.metrics.catalog import DEFAULT_METRICS


def profile_text(base_url: str, dataset: Path | None, embedding_model: str = DEFAULT_EMBEDDING_MODEL) -> str:
    """Without a golden set, the caller must pass one with --dataset."""
    metrics = [*DEFAULT_METRICS, f"recall@{CHUNKS_PER_ANSWER}"]
    lines = [
        f"name = {_toml(MODEL)}",
        f"dataset = {_toml(str(dataset))}" if dataset else '# dataset = "golden.csv"  # your questions on the corpus',
        f"metrics = {_toml(metrics)}",
        "",
        "[sut]",
        f"base_url = {_toml(base_url)}",
        f"model = {_toml(MODEL)}",
        "concurrency = 2",
        "without_rephrase = { body = { rephrase = false } }",
    ]
    if embedding_model != DEFAULT_EMBEDDING_MODEL:  # a corpus that needs another model needs it in judging too
        model = _toml(embedding_model)
        lines += ["", "[judge]", f"embedding_model = {model}", "", "[embeddings]", f"model = {model}"]
    return "\n".join(lines) + "\n"


def _toml(value: str | list[str]) -> str:
    """JSON spells these as TOML does, apart from its escapes for characters beyond ASCII."""
    return json.dumps(value, ensure_ascii=False)
