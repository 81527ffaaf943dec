"""Finds the claims in a text."""

import re

from ragmeter.judge.interface import Claims
from ragmeter.sentences import split_sentences

_REFUSAL = re.compile(
    r"\b(I (do not|don't|cannot|can't|could not|couldn't) (know|have|find|answer)|unable to answer)", re.I
)


def find_claims(text: str) -> Claims:
    sentences = split_sentences(re.sub(r"\s\[\d+\]", "", text))
    claims = tuple(sentence for sentence in sentences if not _REFUSAL.search(sentence))
    return Claims(claims=claims, declines=bool(sentences) and not claims)
