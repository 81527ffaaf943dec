"""What is worth a notice. One is sent for each episode, and those that did not arrive wait for the next run."""

import html
import secrets
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import httpx
from filelock import FileLock

from ragmeter.automation.states import FAILURES, RunState, StateName, state_of
from ragmeter.config.sections import NotifySettings
from ragmeter.errors import CannotMeasure, InputError, RagmeterError
from ragmeter.models.rows import Record
from ragmeter.models.runs import Outcome
from ragmeter.store.database import select
from ragmeter.store.spool import Change
from ragmeter.store.store import Store
from ragmeter.utils.files import writing
from ragmeter.utils.settings import secret
from ragmeter.utils.text import printable, shorten

_FAILURE = "failure"


@dataclass(frozen=True)
class News:
    """By topic, the episode that stands, or None if all is well. A topic that a run says nothing about is absent."""

    ending: RunState
    episodes: dict[str, str | None] = field(default_factory=dict)
    index_version: str | None = None


def news_of_failure(ending: RunState, index_version: str | None = None) -> News:
    # One episode for each kind, so that a typing error in a form does not hush an outage.
    return News(ending, {_FAILURE: ending.name}, index_version)


def news_of(outcome: Outcome) -> News:
    ending, options = state_of(outcome), outcome.run.provenance.options
    if ending.name in FAILURES:
        return news_of_failure(ending, options.index_version)
    episodes: dict[str, str | None] = {_FAILURE: None}
    if outcome.drift:
        episodes["drift"] = outcome.drift.episode
    if ending.name in (StateName.GATE_PASSED, StateName.GATE_FAILED):
        # Apart, so that a shelved pull request does not hush a bad index.
        topic = "index gate" if options.index_version else "gate"
        episodes[topic] = ending.name if ending.name == StateName.GATE_FAILED else None
    return News(ending, episodes, options.index_version)


_TIMEOUT = 10
_LONGEST_MESSAGE = 1500
_UNFINISHED = "SELECT * FROM stored.notices WHERE profile = ? AND (standing OR len(pending) > 0) ORDER BY raised_at"


class Notice(Record):
    """What a webhook gets. Chat servers show `text`, and the rest is for programs."""

    id: str
    text: str
    profile: str
    state: str
    message: str
    run_id: str | None
    index_version: str | None
    url: str | None
    time: datetime


class _Entry(Record):
    notice_id: str
    profile: str
    topic: str
    episode: str
    raised_at: datetime
    standing: bool
    pending: tuple[str, ...]  # the receivers that have not had it
    notice: Notice


# Raises RagmeterError if the notice did not arrive.
Receiver = Callable[[Notice], None]


def whom_to_tell(profile: Path) -> tuple[str, NotifySettings] | None:
    """The profile's name and its `[notify]`, read alone, since a fault elsewhere in the file is worth a notice."""
    with suppress(OSError, ValueError, KeyError):
        given = tomllib.loads(profile.read_text(encoding="utf-8-sig"))
        return str(given.get("name", profile.stem)), NotifySettings.model_validate(given["notify"])
    return None


def webhook_url(settings: NotifySettings) -> str | None:
    if not settings.webhook_env:
        return settings.webhook
    url = secret(settings.webhook_env, "the webhook's URL")
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"The environment variable {settings.webhook_env} holds no URL. Start it with https://.")
    return url


def post_to_webhook(settings: NotifySettings, notice: Notice) -> None:
    """No error quotes the URL or the reply, which may echo it."""
    try:
        reply = httpx.post(webhook_url(settings) or "", json=notice.model_dump(mode="json"), timeout=_TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise CannotMeasure(f"It could not be reached ({type(error).__name__}).") from None
    if not reply.is_success:
        raise CannotMeasure(f"It answered HTTP {reply.status_code}.")


def tell(store: Store, profile: str, news: News, receivers: Mapping[str, Receiver], url: str | None) -> list[str]:
    """Returns a sentence for each receiver that could not be told. `url` is that of the run's page."""
    lock = FileLock(store.home / "notices.lock")
    known: list[_Entry] = []
    # A full disk or a damaged store is just what someone should hear of, even if they then hear it twice.
    with suppress(RagmeterError):
        with writing(Path(lock.lock_file)):
            lock.acquire()
        with store.reading() as db:
            known = [_Entry.model_validate(record) for record in select(db, _UNFINISHED, profile)]
    try:
        entries = [_closed_if_over(entry, news) for entry in known]
        standing = {(entry.topic, entry.episode) for entry in entries if entry.standing}
        entries += [
            _new_entry(profile, topic, episode, news, tuple(receivers), url)
            for topic, episode in news.episodes.items()
            if episode and (topic, episode) not in standing
        ]
        if entries != known:
            _keep(store, entries)  # before sending, so that a kill loses no notice
        problems: dict[str, str] = {}
        for entry in entries:
            _deliver(store, entry, receivers, problems)
    finally:
        lock.release()
    return [f"The {name} was not notified. {why} The next run tries again." for name, why in problems.items()]


def _closed_if_over(entry: _Entry, news: News) -> _Entry:
    over = entry.topic in news.episodes and news.episodes[entry.topic] is None
    return entry.model_copy(update={"standing": False}) if over else entry


def _new_entry(profile: str, topic: str, episode: str, news: News, to: tuple[str, ...], url: str | None) -> _Entry:
    ending, now = news.ending, datetime.now(UTC)
    message = printable(shorten(ending.message, _LONGEST_MESSAGE))
    subject = profile + (f", index {shorten(news.index_version, 80)}" if news.index_version else "")
    # In a chat, <!channel> and @all would page everyone.
    text = html.escape(printable(f"ragmeter, {subject}: {ending.name}. {message}"), quote=False).replace("@", "@\u2060")
    notice = Notice(
        id=secrets.token_hex(6),
        text=f"{text} {url}" if url else text,
        profile=profile,
        state=ending.name,
        message=message,
        run_id=ending.run_id,
        index_version=news.index_version,
        url=url,
        time=now,
    )
    key = {"notice_id": notice.id, "profile": profile, "topic": topic, "episode": episode}
    return _Entry(**key, raised_at=now, standing=True, pending=to, notice=notice)


def _deliver(store: Store, entry: _Entry, receivers: Mapping[str, Receiver], problems: dict[str, str]) -> None:
    for name in entry.pending:
        # A receiver that failed is left alone: a dead one costs one timeout, and notices keep their order.
        if name in receivers and name not in problems:
            try:
                receivers[name](entry.notice)
            except RagmeterError as error:
                problems[name] = str(error)
    if (pending := tuple(name for name in entry.pending if name in problems)) != entry.pending:
        _keep(store, [entry.model_copy(update={"pending": pending})])


def _keep(store: Store, entries: list[_Entry]) -> None:
    records = [entry.model_dump(mode="json") for entry in entries]
    with suppress(RagmeterError):
        store.write([Change("notices", records, {"notice_id": [entry.notice_id for entry in entries]})])
        store.load()
