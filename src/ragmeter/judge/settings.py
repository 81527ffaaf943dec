"""The `[judge]` and `[embeddings]` sections of a profile."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from ragmeter.judge.embedded.settings import DEFAULT_EMBEDDING_MODEL, EmbeddedJudgeSettings
from ragmeter.judge.llm.settings import LlmJudgeSettings
from ragmeter.settings import Endpoint, Url


def _kind(given: Any) -> str | None:
    if isinstance(given, dict):
        # A near miss counts, so that the error suggests `base_url` and not one of the embedded judge's keys.
        has_url = get_close_matches("base_url", map(str, given), cutoff=0.7)
        return str(given.get("kind", "openai" if has_url else "embedded"))
    return getattr(given, "kind", None)


JudgeSettings = Annotated[
    Annotated[LlmJudgeSettings, Tag("openai")] | Annotated[EmbeddedJudgeSettings, Tag("embedded")],
    Discriminator(_kind, custom_error_type="kind", custom_error_message='`kind` must be "openai" or "embedded"'),
]


class EmbeddingsSettings(Endpoint):
    base_url: Url | None = Field(default=None, description="An OpenAI-compatible API. Without it, a local model runs.")
    model: str = Field(default=DEFAULT_EMBEDDING_MODEL, description="Its name at that API or on the hub, or a folder.")
    input_price: float | None = Field(default=None, ge=0, description="The price of a million tokens.")
