"""The `[sut]` section of a profile."""

from pydantic import Field

from ragmeter.settings import Endpoint, Url


class SutSettings(Endpoint):
    base_url: Url | None = Field(default=None, description="An OpenAI-compatible API.")
    model: str | None = Field(default=None, description="The model's name at that API.")
