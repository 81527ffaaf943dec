"""One try at one question: the model writes it, and the judge checks it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ragmeter.dataset.cases import derived_id
from ragmeter.dataset.corpus import Document
from ragmeter.dataset.review import find_duplicates
from ragmeter.errors import JudgeFailure
from ragmeter.generate.ledger import Ledger
from ragmeter.generate.passages import Passages
from ragmeter.generate.prompts import ANSWERABLE, WRITING, Draft, Kind, as_data, read_answerable, read_draft
from ragmeter.judge.interface import AskClaims, AskSupport, Judge
from ragmeter.judge.llm.chat import Chat
from ragmeter.models.rows import Case
from ragmeter.utils.settings import HIDDEN
from ragmeter.utils.text import digest

REJECTIONS = {
    "nothing_to_ask": "the model found nothing to ask",
    "cites_passage": "the question speaks of its passage",
    "duplicate": "the question repeats another",
    "unsupported": "the source does not bear out the reference",
    "one_document": "one of the two documents was enough",
    "answerable": "the documents answer a question meant to be unanswerable",
    "unusable_reply": "the model gave no usable reply",
}
NO_ANSWER = "The documents do not answer this question."

_NEAREST = 8
_MOST_CLAIMS = 20
_CITES_PASSAGE = re.compile(
    r"\b(the|this|these|both) (given |provided |above |first |second )?(passage|excerpt)s?\b(?! of\b)|\bpassage \d"
    r"|\b(according to|based on|(mentioned|described|stated) in) (the|this) (text|document|context)(,|\?| provided)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Attempt:
    kind: Kind
    sources: tuple[Document, ...]
    turn: int  # how often these sources were tried before

    @cached_property
    def place(self) -> str:
        return digest([self.sources[0].id, self.sources[0].text])

    @property
    def key(self) -> str:
        return f"{self.place}:{self.kind}:{self.turn}"


class Drafter:
    def __init__(self, chat: Chat, judges: Sequence[Judge], passages: Passages, ledger: Ledger) -> None:
        self._chat = chat
        self._judges = judges
        self._passages = passages
        self._ledger = ledger
        self.last_failure: str | None = None

    async def settle(self, attempt: Attempt) -> bool:
        """Whether it gave an item. Either outcome is in the ledger when it returns."""
        try:
            draft = await self._write(attempt)
            # The second look for duplicates sees what was kept while the judge worked.
            fault = self._flaw(draft) or await self._check(attempt, draft) or self._flaw(draft)
        except JudgeFailure as failure:
            fault, self.last_failure = "unusable_reply", str(failure)
        if fault:
            self._ledger.add("rejected", attempt.key, fault)
            return False
        answerable = attempt.kind != "unanswerable"
        item = {
            "id": derived_id(draft.question),
            "user_input": draft.question,
            "reference": draft.reference if answerable else NO_ANSWER,
            "expected_ids": [source.id for source in attempt.sources] if answerable else [],
            "category": attempt.kind,
            "answerable": answerable,
            "origin": "model-written",
            "review": "unreviewed",
            "written_by": self._chat.settings.model,
            "source_text": "\n\n".join(source.text for source in attempt.sources),
        }
        self._ledger.add("item", attempt.key, item)
        self._ledger.publish()
        return True

    async def _write(self, attempt: Attempt) -> Draft:
        drafts = self._ledger.facts["draft"]
        if attempt.key not in drafts:
            asked = [draft["question"] for key, draft in drafts.items() if key.startswith(attempt.place)]
            message = {"passages": as_data(attempt.sources), "already_asked": list(filter(None, asked))}
            draft = await self._chat.ask(WRITING[attempt.kind], message, partial(read_draft, attempt.kind))
            texts = dict(draft)
            for key in self._chat.settings.real_keys():
                texts = {name: text.replace(key, HIDDEN) for name, text in texts.items()}
            self._ledger.add("draft", attempt.key, texts)
        return Draft.model_validate(drafts[attempt.key])

    def _flaw(self, draft: Draft) -> str | None:
        if not any(letter.isalpha() for letter in draft.question):
            return "nothing_to_ask"
        if _CITES_PASSAGE.search(draft.question):
            return "cites_passage"
        questions = [*(item["user_input"] for item in self._ledger.items), draft.question]
        cases = [Case(id="", user_input=question) for question in questions]
        return "duplicate" if any(found.later == len(cases) - 1 for found in find_duplicates(cases)) else None

    async def _check(self, attempt: Attempt, draft: Draft) -> str | None:
        if attempt.kind == "unanswerable":
            return "answerable" if await self._is_answerable(attempt, draft.question) else None
        texts = tuple(f"{source.title}\n{source.text}".strip() for source in attempt.sources)
        for judge in self._judges:
            found = await judge.ask(AskClaims(question=draft.question, text=draft.reference))
            request = AskSupport(question=draft.question, claims=found.claims or (draft.reference,), sources=texts)
            if found.declines or len(found.claims) > _MOST_CLAIMS or not await _supports(judge, request):
                return "unsupported"
            for text in texts if len(texts) > 1 else ():
                if await _supports(judge, request.model_copy(update={"sources": (text,)})):
                    return "one_document"
        return None

    async def _is_answerable(self, attempt: Attempt, question: str) -> bool:
        known = self._ledger.facts["answerable"]
        near = list(dict.fromkeys([*attempt.sources, *self._passages.nearest(question, _NEAREST)]))
        # Three at a time, which fit the context of a small local model.
        for start in range(0, len(near), 3):
            if (key := f"{attempt.key}:{start}") not in known:
                message = {"question": question, "passages": as_data(near[start : start + 3])}
                self._ledger.add("answerable", key, await self._chat.ask(ANSWERABLE, message, read_answerable))
            if known[key]:
                return True
        return False


async def _supports(judge: Judge, request: AskSupport) -> bool:
    return all(verdict.supported for verdict in (await judge.ask(request)).verdicts)
