"""Drafts a golden set: how many questions of each kind, from which passages, and when to give up."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ragmeter.config.profile import Profile
from ragmeter.errors import InputError, RagmeterError
from ragmeter.evaluation.clients import require_listening
from ragmeter.evaluation.summary import total_usage
from ragmeter.generate.checkpoint import Checkpoint, open_checkpoint
from ragmeter.generate.documents import Corpus
from ragmeter.generate.drafting import Attempt, Drafter, Kind
from ragmeter.generate.passages import Passages
from ragmeter.judge.budget import Budget
from ragmeter.judge.cache import CACHE_FILE, Cache
from ragmeter.judge.canary import current_epoch
from ragmeter.judge.client import JudgeClient
from ragmeter.judge.interface import listening
from ragmeter.judge.llm.chat import Chat
from ragmeter.judge.llm.judge import LlmJudge
from ragmeter.judge.llm.prompts import wordings
from ragmeter.judge.settings import LlmJudgeSettings
from ragmeter.models.rows import Record
from ragmeter.models.runs import Usage
from ragmeter.utils.concurrency import Stop, WorkQueue
from ragmeter.utils.progress import Progress
from ragmeter.utils.text import count, digest, suggestion

_MIX_OF_KINDS: tuple[Kind, ...] = ("simple", "multi_document", "unanswerable", "simple", "simple")
_TRIES_PER_ITEM, _SPARE_TRIES = 3, 2
_TURNS = 5  # questions of one kind from one passage
_MAX_REJECTED_IN_A_ROW = 15


class Generated(Record):
    out: str
    wanted: int
    written: int
    categories: dict[str, int]
    rejected: dict[str, int]
    documents: int
    skipped: dict[str, str]
    usage: tuple[Usage, ...]
    notes: tuple[str, ...]


def require_llm(profile: Profile) -> LlmJudgeSettings:
    if not isinstance(profile.judge, LlmJudgeSettings):
        raise InputError(
            "`generate` needs an LLM, and the embedded judge cannot write. "
            "Give --profile, with `base_url` and `model` under [judge]."
        )
    return profile.judge


def choose_kinds(names: Sequence[str]) -> list[Kind]:
    for name in names:
        if name not in _MIX_OF_KINDS:
            raise InputError(f"`{name}` is no kind of question. {suggestion(name, set(_MIX_OF_KINDS))}")
    return [kind for kind in _MIX_OF_KINDS if not names or kind in names]


def generate_golden_set(
    corpus: Corpus, out: Path, profile: Profile, home: Path, *, wanted: int, kinds: Sequence[Kind], resume: bool
) -> Generated:
    settings, passages, notes = require_llm(profile), Passages(corpus.documents), list(corpus.notes)
    sources = {passage.id for passage in passages.usable}
    if not sources:
        raise InputError(
            "No document has text to ask about. Give text, Markdown, HTML or PDF files, or a corpus table."
        )
    if len(sources) == 1 and "multi_document" in kinds:
        if not (kinds := [kind for kind in kinds if kind != "multi_document"]):
            raise InputError("Multi-document questions need two documents, and there is one. Add more.")
        notes.append("There is one document, so no question is multi-document.")
    source = digest([(document.id, document.text) for document in corpus.documents])
    require_listening(settings.base_url, "the judge", "judge.base_url")
    with open_checkpoint(home, out, source, resume=resume) as checkpoint:
        if checkpoint.items:
            checkpoint.write_golden_set()
        try:
            notes += asyncio.run(_fill(profile, home, passages, checkpoint, _open_slots(checkpoint, kinds, wanted)))
        except (RagmeterError, KeyboardInterrupt) as error:
            if checkpoint.entries["call"]:
                error.add_note(f"Saved {count(len(checkpoint.items), 'question')} for {out}. Add --resume to go on.")
            raise
        return Generated(
            out=str(out),
            wanted=wanted,
            written=len(checkpoint.items),
            categories=Counter(item["category"] for item in checkpoint.items),
            rejected=Counter(checkpoint.entries["rejected"].values()),
            documents=len(corpus.documents),
            skipped=corpus.skipped,
            usage=total_usage(checkpoint.calls),
            notes=tuple(notes),
        )


def _open_slots(checkpoint: Checkpoint, kinds: Sequence[Kind], wanted: int) -> list[Kind]:
    """A kind for each question that is still to be written."""
    have = Counter(item["category"] for item in checkpoint.items)
    slots = []
    for number in range(wanted):
        kind = kinds[number % len(kinds)]
        have[kind] -= 1
        if have[kind] < 0:
            slots.append(kind)
    return slots[: max(0, wanted - len(checkpoint.items))]


def _attempts(kind: Kind, passages: Passages, checkpoint: Checkpoint) -> Iterator[Attempt]:
    order = passages.spread(kind)
    for turn in range(_TURNS):
        for passage in order:
            attempt = Attempt(kind, (passage,), turn)
            if attempt.key in checkpoint.entries["item"] or attempt.key in checkpoint.entries["rejected"]:
                continue
            if kind != "multi_document":
                yield attempt
            elif partners := passages.nearest(passage.text, _TURNS, outside=passage):
                yield Attempt(kind, (passage, partners[turn % len(partners)]), turn)


async def _fill(
    profile: Profile, home: Path, passages: Passages, checkpoint: Checkpoint, slots: Sequence[Kind]
) -> list[str]:
    settings = require_llm(profile)
    # One chat writes and judges, so that one cap and one set of limits hold for both.
    chat = Chat(settings, Budget(settings.max_cost, sum(call.cost or 0 for call in checkpoint.calls)))
    judges = [LlmJudge(chat, prompts) for prompts in wordings(settings)]
    epoch = current_epoch(home, settings)
    client = JudgeClient(settings, profile.embeddings, Cache(home / CACHE_FILE), epoch=epoch, judges=judges)
    drafter = Drafter(chat, client.judges, passages, checkpoint)
    allowed = {kind: _TRIES_PER_ITEM * number + _SPARE_TRIES for kind, number in Counter(slots).items()}
    queues = {kind: islice(_attempts(kind, passages, checkpoint), most) for kind, most in allowed.items()}
    # One try at a time on a passage, so that the model is told all that was already asked about it.
    locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    progress = Progress({"Drafting": len(slots)} if slots else {})
    missing, rejected_in_a_row, stopped = Counter(slots), 0, False

    async def fill(kind: Kind) -> None:
        nonlocal rejected_in_a_row, stopped
        try:
            while not stopped and (attempt := next(queues[kind], None)):
                async with locks[attempt.passage_hash]:
                    kept = await drafter.try_draft(attempt)
                rejected_in_a_row = 0 if kept else rejected_in_a_row + 1
                stopped = stopped or rejected_in_a_row >= _MAX_REJECTED_IN_A_ROW
                if kept:
                    missing[kind] -= 1
                    break
        except RagmeterError:
            stopped = True
            raise
        progress.advance("Drafting")

    try:
        chat.load()
        with listening(checkpoint.add_call):
            await WorkQueue(settings.concurrency, Stop()).map(fill, slots)
    finally:
        await client.aclose()
    if not missing.total():
        return client.notes()
    lacking = ", ".join(f"{number} {kind}" for kind, number in (+missing).items())
    why = (
        f"{_MAX_REJECTED_IN_A_ROW} tries in a row gave no question"
        if stopped
        else "the passages or the tries allowed ran out"
    )
    failure = f" The last unusable reply: {drafter.last_failure}" if drafter.last_failure else ""
    return [*client.notes(), f"Still lacking: {lacking}, since {why}. --resume tries any passages left.{failure}"]
