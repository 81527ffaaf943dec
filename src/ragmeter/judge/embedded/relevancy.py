"""Scores how far an answer addresses its question."""

from ragmeter.judge.embedded.vectors import VectorModel
from ragmeter.judge.interface import AskRelevancy


def score_relevancy(request: AskRelevancy, vectors: VectorModel) -> float:
    question, answer = vectors.embed([request.question, request.answer])
    return min(1.0, max(0.0, float(question @ answer) / 0.7))
