"""An LLM judge's section of a profile."""

from typing import Literal

from pydantic import Field

from ragmeter.settings import Endpoint, Url


class LlmJudgeSettings(Endpoint):
    kind: Literal["openai"] = Field(default="openai", description="Implied by `base_url`.")
    base_url: Url = Field(description="An OpenAI-compatible API, such as http://localhost:11434/v1.")
    model: str = Field(description="The model's name at that API.")
