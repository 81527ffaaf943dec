"""One structured call to a chat model: any prompt, any flat schema."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pydantic import JsonValue

from ragmeter.errors import JudgeFailure
from ragmeter.judge.llm.connection import Body, Connection, prompt_tokens
from ragmeter.judge.llm.dialect import Dialect
from ragmeter.judge.llm.parsing import CutOff, Object, Parsed, Unusable, read_completion
from ragmeter.judge.llm.prompts import Prompt, wordings
from ragmeter.judge.llm.refusals import Refusal
from ragmeter.judge.llm.settings import LlmJudgeSettings
from ragmeter.judge.llm.window import PADDING, Window
from ragmeter.judge.meter import Meter, rough_tokens
from ragmeter.limits import Limiter
from ragmeter.text import count

TRIES = 3

_LEAST_ROOM, _FIRST_ROOM, _MOST_ROOM = 512, 2048, 16384  # tokens for a reply
_ROOM_TO_COUNT = 16
_SCOUT_WAIT = 2.0  # seconds; refusals come fast, so a request that takes longer has been accepted
_REJECTIONS_TO_STOP = 5
_ABOUT_ROOM = re.compile(r"max_(completion_|new_|output_)?tokens|in the completion|for the completion|output tokens")
_TOO_MUCH = re.compile(r"too (large|high|big)|at most|less than|exceed|maximum|<=|range|between")
_TINY = '{"question":"Is it on?","text":"It is on."}'


class TooLong(JudgeFailure):
    """A prompt that the model cannot read whole."""

    def __init__(self, detail: str, raw_reply: str | None = None) -> None:
        super().__init__(f"The prompt is too long for the judge ({detail}). Give it a larger context.", raw_reply)


def encode(message: Object) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


class Chat:
    def __init__(self, settings: LlmJudgeSettings, meter: Meter | None = None, limiter: Limiter | None = None) -> None:
        self.settings = settings
        self.window = Window(settings.max_prompt_tokens)
        self._tiny_prompt = wordings(settings.model_copy(update={"prompts": type(settings.prompts)()}))[0]["claims"]
        self._connection = Connection(settings, self._smallest, meter, limiter)
        self._dialect = Dialect.first(settings)
        self._room = settings.max_tokens or _FIRST_ROOM
        self._most_room = settings.max_tokens or _MOST_ROOM
        self._scouted: asyncio.Event | None = None
        self._rejections = 0

    def load(self) -> None:
        self._connection.load()

    async def ask(
        self, prompt: Prompt, message: Object, read: Callable[[Object], Parsed], tries: int = TRIES
    ) -> Parsed:
        """What `read` makes of the reply's JSON. It raises Unusable to have the model asked again."""
        for reask in range(tries - 1):
            with suppress(Unusable):
                return await self.ask_once(prompt, message, read, reask)
        return await self.ask_once(prompt, message, read, tries - 1)

    async def ask_once(
        self, prompt: Prompt, message: Object, read: Callable[[Object], Parsed], reask: int = 0
    ) -> Parsed:
        """One reply. Only one that is cut off is asked for again, with more room. Raises Unusable or TooLong."""
        text = encode(message)
        room = self._room
        for last in (False, True):
            reply, room = await self._complete(prompt, text, room, reask)
            padded = partial(self._count_padded, prompt, message)
            if await self.window.was_cut(prompt.system, text, prompt_tokens(reply), self._count_tiny, padded):
                raise TooLong(f"the server read only {prompt_tokens(reply):,} tokens of it")
            try:
                parsed = read_completion(reply, prompt.schema["required"][::-1], read)
            except Unusable as unusable:
                unusable.raw_reply = self.settings.redact(unusable.raw_reply or "")
                if last or not isinstance(unusable, CutOff) or room >= self._most_room:
                    raise
                room = min(room * 4 * 2**reask, self._most_room)
            else:
                self._room = min(max(self._room, room), self._most_room)
                break
        return parsed

    def facts(self) -> dict[str, JsonValue]:
        if not self._connection.served:
            return {}
        dialect = self._dialect
        parameters = {"temperature": dialect.temperature, "seed": dialect.seed, dialect.max_tokens_field: self._room}
        return {
            "output_mode": dialect.output_mode,
            "parameters": {name: value for name, value in parameters.items() if value is not None} | self.settings.body,
            "models": list(self._connection.models),
            "max_prompt_tokens": self.window.limit,
        }

    def notes(self) -> list[str]:
        notes = []
        if len(models := self._connection.models) > 1:
            notes.append(f"More than one model answered as the judge: {', '.join(models)}.")
        if self.window.cuts:
            notes.append(f"The judge's server cut {count(self.window.cuts, 'prompt')} short. No such reply was scored.")
        if self.window.unchecked and not self.settings.max_prompt_tokens:
            notes.append(
                "The judge's server does not count prompt tokens, so a prompt that it cut would go unseen. "
                "Set `max_prompt_tokens` under [judge] to what it can read."
            )
        return notes

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _complete(self, prompt: Prompt, text: str, room: int, reask: int) -> tuple[Body, int]:
        """The first request goes ahead alone, so that the others need not be refused for the same reasons."""
        if self._scouted is None:
            self._scouted = asyncio.Event()
            try:
                return await self._negotiate(prompt, text, room, reask)
            finally:
                self._scouted.set()
        if not self._scouted.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._scouted.wait(), _SCOUT_WAIT)
            self._scouted.set()
        return await self._negotiate(prompt, text, min(room, self._most_room), reask)

    async def _negotiate(self, prompt: Prompt, text: str, room: int, reask: int) -> tuple[Body, int]:
        """A change of dialect is kept only once it has worked: a refusal may be about this request alone."""
        size = rough_tokens(f"{prompt.system}\n{text}")
        trial: Dialect | None = None
        sent = self._dialect

        def body() -> Body:
            nonlocal sent
            sent = trial or self._dialect
            return sent.body(prompt, text, room, reask)

        while True:
            try:
                reply = await self._connection.post(prompt.name, body, size, room)
            except Refusal as refusal:
                said = refusal.detail.lower()
                too_long = refusal.kind == "too_long"
                if refusal.kind == "filter":
                    raise
                if (
                    _ABOUT_ROOM.search(said)
                    and room > _LEAST_ROOM
                    and (room > size / 2 if too_long else _TOO_MUCH.search(said))
                ):
                    room //= 2
                    self._room = min(self._room, room)
                    self._most_room = self._most_room if too_long else min(self._most_room, room)
                elif too_long:
                    self.window.overflowed(size)
                    raise TooLong(refusal.detail, refusal.raw_reply) from None
                elif (trial := sent.after(said, guess=not self._connection.served)) is None:
                    self._rejections += 1
                    if not self._connection.served and self._rejections >= _REJECTIONS_TO_STOP:
                        raise self._connection.stop(refusal) from None
                    raise
            else:
                self._dialect = trial or self._dialect
                return reply, room

    def _smallest(self) -> Body:
        return self._dialect.body(self._tiny_prompt, _TINY, _ROOM_TO_COUNT)

    async def _count_tiny(self) -> int | None:
        counted = await self._count(self._tiny_prompt, _TINY)
        await self.window.was_cut(self._tiny_prompt.system, _TINY, counted, self._count_tiny, self._count_tiny)
        return counted

    async def _count_padded(self, prompt: Prompt, message: Object) -> int | None:
        text = encode(message)
        padding = text[-int(len(prompt.system + text) * PADDING) :]  # as dense in tokens as the rest
        return await self._count(prompt, encode(message | {"padding": padding}))

    async def _count(self, prompt: Prompt, text: str) -> int | None:
        body = partial(self._dialect.body, prompt, text, _ROOM_TO_COUNT)
        try:
            return prompt_tokens(await self._connection.post(prompt.name, body, rough_tokens(prompt.system + text)))
        except Refusal as refusal:
            if refusal.kind != "too_long":
                raise
            return None  # a server that refuses long prompts does not cut them
