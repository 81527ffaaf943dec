"""The profile's `[schedule]` and `[notify]` sections."""

from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, field_validator, model_validator

from ragmeter.settings import Section, Url


class ScheduleSettings(Section):
    cron: str = Field(default="0 2 * * *", description="When `serve` starts a monitored run. Empty means never.")
    timezone: str = Field(default="UTC", description="The time zone of `cron`, such as `Europe/Berlin`.")

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"`{name}` is not a time zone. Write it like Europe/Berlin") from None
        return name


class NotifySettings(Section):
    # Excluded, since runs record their profile and such a URL often holds a token.
    webhook: Url | None = Field(default=None, exclude=True, description="A URL that is sent each notice as JSON.")
    webhook_env: str | None = Field(
        default=None, description="The environment variable that holds that URL, if it is a secret."
    )
    block: str | None = Field(
        default=None, description="A Prefect notification block as TYPE/NAME, such as `slack-webhook/search-team`."
    )

    @field_validator("block")
    @classmethod
    def _is_a_slug(cls, slug: str | None) -> str | None:
        if slug is not None and (slug.count("/") != 1 or not all(slug.split("/"))):
            raise ValueError("write the block's type and its name, like slack-webhook/search-team")
        return slug

    @model_validator(mode="after")
    def _names_a_receiver(self) -> Self:
        if self.webhook and self.webhook_env:
            raise ValueError("give `webhook` or `webhook_env`, not both")
        if not (self.webhook or self.webhook_env or self.block):
            raise ValueError("nobody would be told. Add `webhook`, `webhook_env` or `block`")
        return self
