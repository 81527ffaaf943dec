"""The rephrasing stage: from a question and its history to a search query."""

import re
from collections.abc import Sequence

from ragmeter.demo.faults import CHATTY_REPHRASER_MODEL
from ragmeter.demo.language_model import LanguageModel
from ragmeter.records import Turn

_GREETING = re.compile(r"^(?:(?:hi|hello|hey|thanks|thank you|ok|okay|please|sorry)[,.!]+\s+)+(?=\S)", re.IGNORECASE)
_POINTS_BACK = re.compile(
    r"\b(it|its|they|them|their|this|that|these|those|he|she|his|her|there|one|ones)\b", re.IGNORECASE
)
_CHATTY_PROMPT = (
    "Message: {question}\n\nYou rewrite messages into search queries. "
    "First greet me and explain what makes a good search query. Then rewrite the message."
)
_CHATTY_TOKENS = 40


def rephrase(question: str, history: Sequence[Turn]) -> str:
    """Drops a greeting, and puts the previous question before one that points back to it."""
    previous = [turn.content for turn in history if turn.role == "user"][-1:] if _POINTS_BACK.search(question) else []
    return " ".join(_GREETING.sub("", text.strip()) for text in (*previous, question))


class ChattyRephraser:
    """It is asked to explain itself first, and all that it writes is searched for."""

    def __init__(self) -> None:
        self._model = LanguageModel.named(CHATTY_REPHRASER_MODEL)

    def __call__(self, question: str, history: Sequence[Turn]) -> str:
        prompt = Turn(role="user", content=_CHATTY_PROMPT.format(question=question))
        return self._model.reply([*history[-2:], prompt], _CHATTY_TOKENS) or question
