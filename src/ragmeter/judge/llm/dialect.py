"""The request fields that an endpoint takes, and what to try next when it refuses some."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ragmeter.judge.llm.prompts import Prompt
from ragmeter.judge.llm.settings import CapField, LlmJudgeSettings, OutputMode

_SEED = 1
_REPEAT_TEMPERATURE = 0.3  # at 0, the same request would bring the same unusable reply
_PLAINER: dict[OutputMode, OutputMode] = {"json_schema": "json_object", "json_object": "text"}
# In the order in which they are given up when a refusal names none.
_FIELDS = ("seed", "output_mode", "temperature", "max_tokens_field")


@dataclass(frozen=True)
class Dialect:
    settings: LlmJudgeSettings
    output_mode: OutputMode
    max_tokens_field: CapField
    temperature: float | None
    seed: int | None

    @classmethod
    def first(cls, settings: LlmJudgeSettings) -> Self:
        # Ollama ignores `max_completion_tokens` in silence, while servers that want it say so.
        return cls(
            settings,
            settings.output_mode or "json_schema",
            settings.max_tokens_field or "max_tokens",
            None if settings.temperature is False else 0 if settings.temperature is True else settings.temperature,
            None if settings.seed is False else _SEED if settings.seed is True else settings.seed,
        )

    def body(self, prompt: Prompt, message: str, room: int, repeat: int = 0) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.settings.model,
            "messages": [{"role": "system", "content": prompt.system}, {"role": "user", "content": message}],
            self.max_tokens_field: room,
        }
        if self.output_mode == "json_schema":
            schema = {"name": prompt.name, "strict": True, "schema": prompt.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif self.output_mode == "json_object":
            body["response_format"] = {"type": "json_object"}
        if self.temperature is not None:
            body["temperature"] = (
                _REPEAT_TEMPERATURE if repeat and self.settings.temperature is True else self.temperature
            )
        if self.seed is not None:
            body["seed"] = self.seed + (repeat if self.settings.seed is True else 0)
        return body | self.settings.body

    def after(self, mentions: set[str], guess: bool) -> Self | None:
        """Gives up a field that the refusal names or, if allowed to guess, the next. What the profile sets stays."""
        named = [field for field in _FIELDS if field in mentions]
        return next(filter(None, map(self._without, named or (_FIELDS if guess else ()))), None)

    def _without(self, field: str) -> Self | None:
        if field == "seed" and self.settings.seed is True and self.seed is not None:
            return replace(self, seed=None)
        if field == "output_mode" and not self.settings.output_mode and self.output_mode in _PLAINER:
            return replace(self, output_mode=_PLAINER[self.output_mode])
        if field == "temperature" and self.settings.temperature is True and self.temperature is not None:
            return replace(self, temperature=None)
        if field == "max_tokens_field" and not self.settings.max_tokens_field and self.max_tokens_field == "max_tokens":
            return replace(self, max_tokens_field="max_completion_tokens")
        return None
