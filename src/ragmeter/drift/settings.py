"""The profile's `[drift]` and `[index]` sections."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from ragmeter.settings import Access, ProfilePath, Section, Url
from ragmeter.sut.settings import Expression


class DriftSettings(Section):
    rule: Literal["cusum", "sigma"] = Field(default="cusum", description="How a drop is told from noise.")
    window: int = Field(default=3, ge=1, description="The runs that make the recent level, which `sigma` tests.")
    metrics: tuple[str, ...] = Field(default=(), description="The metrics to watch. By default all.")
    canary: int = Field(
        default=30, ge=0, description="Frozen requests that each monitored run judges again. 0 turns the canary off."
    )


class IndexPaths(Section):
    """Where things are in the reply from `url`, in JMESPath. An empty path is not looked for."""

    embedding_model: Expression = Field(default="embedding_model", description="The model that built the index.")
    document_count: Expression = Field(default="document_count", description="How many documents it holds.")
    document_ids: Expression = Field(default="document_ids", description="The ids of all its documents.")


class IndexSettings(Access):
    name: str | None = Field(
        default=None, min_length=1, description="The NAME in a rebuild event's `index.NAME`. By default the profile's."
    )
    facts: dict[str, JsonValue] = Field(
        default={},
        description="What you know of the index, such as `embedding_model`, `document_count` or `chunk_size`. "
        "Each run records them, and they fill the SUT's placeholders.",
    )
    url: Url | None = Field(default=None, description="A URL that describes the index in JSON.")
    paths: IndexPaths = Field(default_factory=IndexPaths)
    ids_file: ProfilePath | None = Field(
        default=None,
        description="The index's document ids: a .txt with one on each line, or a table with an `id` column.",
    )
    redis_url: str | None = Field(default=None, description="A RediSearch server: redis://HOST:PORT, or rediss://.")
    redis_index: str | None = Field(default=None, description="The index to ask FT.INFO about.")
    redis_password_env: str | None = Field(default=None, description="The environment variable with its password.")
    redis_key_prefix: str | None = Field(
        default=None, description="What comes before a document's id in its key. If set, expected ids are looked up."
    )

    @field_validator("redis_url")
    @classmethod
    def _redis_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.password or "password" in parts.query:
            raise ValueError("the URL holds a password, which would be stored. Name it with `redis_password_env`")
        if parts.scheme not in ("redis", "rediss") or not parts.hostname:
            raise ValueError("write it like redis://localhost:6379")
        return url

    @model_validator(mode="after")
    def _redis_is_complete(self) -> Self:
        if (self.redis_url is None) != (self.redis_index is None):
            raise ValueError("give both `redis_url` and `redis_index`")
        return self
