"""Sends requests to one OpenAI-compatible route. This is the only layer that retries."""

import asyncio
import json
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from ragmeter.errors import CannotMeasure, JudgeFailure
from ragmeter.judge.budget import Budget, price
from ragmeter.judge.interface import report_call
from ragmeter.judge.llm.errors import ProviderError, parse_error
from ragmeter.judge.settings import EmbeddingsSettings, LlmJudgeSettings
from ragmeter.models.rows import Call
from ragmeter.utils.limits import GIVE_UP, Limiter, backoff, retry_after, with_retries
from ragmeter.utils.text import encodable, printable, rough_tokens, shorten

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Body = dict[str, Any]

_LONGEST_WAIT = 300.0  # seconds; a longer Retry-After is a daily limit
_RETRIES_AT_A_DEAD_ADDRESS = 2
_TRANSIENT = ("rate", "down", "unreachable")
_FATAL = ("key", "model", "quota", "moved")
_ADVICE = {
    "key": "Check the key, and that `api_key_env` under [{section}] names the variable that holds it.",
    "model": "Check `model` and `base_url` under [{section}]. The URL usually ends in /v1.",
    "quota": "The account's quota is spent. Add credit or raise its limit.",
    "moved": "Redirects are not followed. Set `base_url` under [{section}] to the new address.",
    "rate": "Wait, or lower `concurrency`, `requests_per_minute` or `tokens_per_minute` under [{section}].",
    "unreachable": "Start the server, or fix `base_url` under [{section}].",
    "down": "Check the server and `base_url`. If it is slow, raise `timeout` or lower `concurrency` under [{section}].",
    "rejected": "Compare the settings under [{section}] with what the server says.",
}


class Connection:
    """`smallest` builds a request that any working server answers."""

    def __init__(
        self,
        settings: LlmJudgeSettings | EmbeddingsSettings,
        smallest: Callable[[], Body],
        budget: Budget | None,
        limiter: Limiter | None,
    ) -> None:
        chat = isinstance(settings, LlmJudgeSettings)
        self._section, self._route = ("judge", "/chat/completions") if chat else ("embeddings", "/embeddings")
        self._settings = settings
        self._smallest = smallest
        self._budget = budget or Budget(getattr(settings, "max_cost", None))
        self._limiter = limiter or Limiter(settings)
        self._client: AsyncOpenAI | None = None
        self.served = 0
        self.models: list[str] = []  # as answered

    def open(self) -> "AsyncOpenAI":
        """Reads the secrets and imports the client. Call it early, or that holds up the event loop for a second."""
        self._client = self._client or _new_client(self._settings)
        return self._client

    async def post(self, primitive: str, body: Body, tokens: int, max_tokens: int = 0) -> Body:
        """The reply's JSON, or {} for an empty one."""
        try:
            return await self._retry(primitive, body, tokens, max_tokens)
        except CannotMeasure:
            await self._budget.wait_for_in_flight()
            raise

    def stop(self, error: ProviderError) -> CannotMeasure:
        wait = f" It asks for a wait of {error.wait:.0f} s." if error.wait else ""
        return self._budget.stop(
            f"The {self._section} at {self._settings.base_url} ({self._settings.model}) cannot be used: "
            f"{error.detail.rstrip('.')}.{wait} {_ADVICE[error.kind].format(section=self._section)}"
        )

    def model_of(self, reply: Body) -> str:
        return encodable(str(reply.get("model") or self._settings.model))

    async def aclose(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    async def _retry(self, primitive: str, body: Body, tokens: int, max_tokens: int) -> Body:
        failures, served = 0, self.served

        def wait(error: ProviderError, _: int) -> float:
            nonlocal failures, served
            if error.kind == "rate" and self.served > served:
                failures = 0  # others are getting through, so this request's turn will come
            served = self.served
            dead = error.kind == "unreachable" and not served and failures >= _RETRIES_AT_A_DEAD_ADDRESS
            if error.kind not in _TRANSIENT or dead or failures >= self._settings.retries:
                return GIVE_UP
            failures += 1
            return max(error.wait or 0, backoff(failures - 1))

        attempt = partial(self._try, primitive, body, tokens, max_tokens)
        try:
            return await with_retries(attempt, on=ProviderError, wait=wait, sleep=self._budget.sleep)
        except ProviderError as error:
            if error.kind not in _TRANSIENT:
                raise
            raise await self._give_up(error, primitive) from None

    async def _give_up(self, error: ProviderError, primitive: str) -> Exception:
        """Sends the smallest request, to tell an outage, which stops the run, from one request that fails."""
        if error.kind == "down":
            try:
                await self._try(primitive, self._smallest(), 1, 0)
            except ProviderError:
                return self.stop(error)
            return JudgeFailure(
                f"The endpoint serves other requests, but not this one: {error.detail}", error.raw_reply
            )
        return self.stop(error)

    async def _try(self, primitive: str, body: Body, tokens: int, max_tokens: int) -> Body:
        self._budget.check()
        async with self._limiter.slot(tokens + max_tokens):
            client = self.open()
            started = time.time()
            try:
                with self._budget.sending():
                    reply = self._read(await self._send(client, body))
            except ProviderError as error:
                # Done before the slot is free, so that the next request in line is held back too.
                if error.kind in _FATAL or (error.wait or 0) > _LONGEST_WAIT:
                    raise self.stop(error) from None
                if error.kind == "rate" or error.wait:
                    self._limiter.pause(error.wait or backoff(0))
                raise
            self._account(primitive, reply, started, tokens)
            return reply

    async def _send(self, client: "AsyncOpenAI", body: Body) -> bytes:
        import openai

        content = encodable(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()
        try:
            # The typed methods walk every request and reply in Python, and their own timeout restarts with each byte.
            async with asyncio.timeout(self._settings.timeout):
                return await client.post(self._route, cast_to=bytes, content=content)
        except openai.APIStatusError as error:
            wait = retry_after(error.response.headers)
            raise parse_error(error.status_code, error.response.text, self._settings.redact, wait) from None
        except TimeoutError:
            raise ProviderError("down", f"no reply within the `timeout` of {self._settings.timeout:g} s") from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            detail = self._settings.redact(f"no connection ({str(cause) or type(cause).__name__})")
            raise ProviderError("unreachable" if type(cause).__name__ == "ConnectError" else "down", detail) from None

    def _read(self, content: bytes) -> Body:
        text = content.decode(errors="replace")
        try:
            reply = json.loads(text.strip() or "{}")
        except (ValueError, RecursionError):
            reply = None
        if isinstance(reply, dict) and not reply.get("error"):
            return reply
        if reply is None:
            text = self._settings.redact(text)
            raise ProviderError("down", f"its reply is not JSON: {printable(shorten(text, 80))}", text)
        raise parse_error(200, text, self._settings.redact)

    def _account(self, primitive: str, reply: Body, started: float, tokens: int) -> None:
        self.served += 1
        model = self.model_of(reply)
        if model not in self.models:
            self.models.append(model)
        prompt, completion = prompt_tokens(reply), _number(reply, "usage", "completion_tokens")
        # Without usage the cost is estimated, or the spending cap would never be reached.
        cost = price(
            prompt or tokens,
            self._settings.input_price,
            completion or rough_tokens(str(reply.get("choices", ""))),
            getattr(self._settings, "output_price", None),
        )
        self._budget.spent += cost or 0
        report_call(
            Call(
                primitive=primitive,
                model=model,
                started_at=started,
                ended_at=time.time(),
                prompt_tokens=prompt,
                completion_tokens=completion,
                cost=cost,
            )
        )


def prompt_tokens(reply: Body) -> int | None:
    """The whole prompt's tokens. Most servers count cached ones among them, and some beside them."""
    counted = _number(reply, "usage", "prompt_tokens")
    if counted is None:
        return None
    if cached := _number(reply, "usage", "prompt_tokens_details", "cached_tokens"):
        return counted + cached if cached > counted else counted
    return counted + (_number(reply, "usage", "cache_read_input_tokens") or 0)


def _number(found: Any, *path: str) -> int | None:
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return int(found) if type(found) in (int, float) and 0 <= found < 2**31 else None


def _new_client(settings: LlmJudgeSettings | EmbeddingsSettings) -> "AsyncOpenAI":
    import openai

    url = urlsplit(settings.base_url or "")
    query = dict(parse_qsl(url.query))
    headers = {"accept": "application/json", "content-type": "application/json", "user-agent": "ragmeter"}
    if key := settings.api_key():
        headers["authorization"] = f"Bearer {key}"
        if "api-version" in query:  # Azure's deployments read the key from a header of their own
            headers["api-key"] = key
    headers |= {name.lower(): value for name, value in settings.extra_headers().items()}

    class Client(openai.AsyncOpenAI):
        @property
        def default_headers(self) -> dict[str, Any]:
            """The stock client takes keys and headers from OPENAI_* variables."""
            return {}

    class HttpClient(openai.DefaultAsyncHttpxClient):
        def build_request(self, *args: Any, **options: Any) -> Any:
            """Sends the profile's headers in place of those that the client adds, such as the unused key."""
            options["headers"] = headers
            return super().build_request(*args, **options)

    return Client(
        api_key="unused",
        base_url=url._replace(query="").geturl(),
        default_query=query,
        max_retries=0,
        timeout=None,
        http_client=HttpClient(follow_redirects=False),
    )
