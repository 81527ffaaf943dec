"""A judge that is a chat model behind an OpenAI-compatible API."""

from functools import partial
from typing import cast

from pydantic import JsonValue

from ragmeter.judge.cache import Memo, Replies
from ragmeter.judge.interface import AskSupport, Reply, Request
from ragmeter.judge.llm.chat import Attempt, Chat, TooLong
from ragmeter.judge.llm.messages import message, read_reply
from ragmeter.judge.llm.parsing import CutOff, Unusable
from ragmeter.judge.llm.prompts import Prompt, version
from ragmeter.judge.llm.splitting import Split, fewer_claims, shorter
from ragmeter.judge.origin import Origin, report_origin

_MOST_CLAIMS = 40  # their verdicts about fill a reply
_DECIDE_REPLIES = {"output_mode", "temperature", "seed", "max_tokens", "max_prompt_tokens", "body", "headers"}


class LlmJudge:
    def __init__(self, chat: Chat, prompts: dict[str, Prompt], parts: Memo | None = None, epoch: int = 0) -> None:
        settings = chat.settings
        self._chat = chat
        self._prompts = prompts
        # Defaults are left out, so that a new setting does not empty everybody's cache.
        chosen = settings.model_dump(mode="json", include=_DECIDE_REPLIES)
        self.identity: dict[str, JsonValue] = {
            "kind": settings.kind,
            "base_url": settings.base_url.rstrip("/"),
            "model": settings.model,
            "parameters": {k: v for k, v in chosen.items() if v is not True and v is not None and v != {}},
            "prompt_version": version(prompts),
        }
        self._parts = Replies(parts, self.identity, epoch) if parts else None
        self._shortened = False

    def load(self) -> None:
        self._chat.load()

    async def ask(self, request: Request[Reply]) -> Reply:
        return await self._ask(request, Attempt())

    def recall(self, origin: Origin) -> None:
        self._chat.recall(origin)
        self._shortened |= origin.in_parts

    def facts(self) -> dict[str, JsonValue]:
        return self._chat.facts()

    def notes(self) -> list[str]:
        shortened = (
            "Some texts were too long for the judge and were read in parts, so a claim that needs two distant "
            "passages may count as absent. A judge with a larger context avoids that."
        )
        return self._chat.notes() + [shortened] * self._shortened

    async def aclose(self) -> None:
        await self._chat.aclose()

    async def _ask(self, request: Request[Reply], attempt: Attempt) -> Reply:
        if isinstance(request, AskSupport) and len(request.claims) > _MOST_CLAIMS and (split := fewer_claims(request)):
            return cast(Reply, await self._in_parts(split, attempt))
        prompt, read, split = self._prompts[request.primitive], partial(read_reply, request), shorter(request)
        try:
            return await self._chat.ask_once(prompt, message(request), read, attempt, divisible=split is not None)
        except TooLong:
            if split is None:
                raise
            self._shortened = True
            report_origin(Origin(in_parts=True))
        except Unusable as unusable:
            room_may_do = isinstance(unusable, CutOff) and not attempt.number and not self._chat.settings.max_tokens
            split = None if room_may_do else fewer_claims(request)
            attempt = attempt.after(unusable, same_message=split is None)
        return cast(Reply, await self._in_parts(split, attempt)) if split else await self._ask(request, attempt)

    async def _in_parts(self, split: Split, attempt: Attempt) -> object:
        # One after the other: once a part has failed, the rest would be paid for in vain.
        replies = []
        for part in split.parts:
            ask = partial(self._ask, part, attempt)
            replies.append(await (self._parts.get(part, ask) if self._parts else ask()))
        return split.merge(*replies)
