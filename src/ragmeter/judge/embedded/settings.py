"""The embedded judge's section of a profile."""

from typing import Literal

from pydantic import Field

from ragmeter.settings import Section

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class EmbeddedJudgeSettings(Section):
    kind: Literal["embedded"] = Field(default="embedded", description="The kind of judge when there is no `base_url`.")
    model: str = Field(
        default="cross-encoder/nli-deberta-v3-small", description="An NLI model: its name on the hub, or a folder."
    )
    embedding_model: str = Field(
        default=DEFAULT_EMBEDDING_MODEL,
        description="A sentence embedding model that finds evidence and scores relevancy: a hub name, or a folder.",
    )
