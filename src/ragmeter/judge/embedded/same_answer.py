"""Judges claims against a source that is only a short answer, such as the reference "Vincent Price" or "No"."""

from ragmeter.judge.embedded.conflicts import negates, other_number
from ragmeter.judge.embedded.nli import LIKELY, NliModel
from ragmeter.judge.embedded.short_answers import as_statement, is_bare, is_yes_or_no, polarity
from ragmeter.judge.embedded.spellings import in_like_terms
from ragmeter.judge.embedded.vectors import VectorModel
from ragmeter.judge.embedded.words import terms
from ragmeter.records import Verdict

_RELATED = 0.6  # the cosine of two answers that may be the same in other words


def compare_answers(question: str, claim: str, answer: str, nli: NliModel, vectors: VectorModel) -> Verdict:
    """Such a source says nothing but the answer, so a claim may give it more or less exactly, or in a sentence."""
    asked = terms(question)
    same = Verdict(claim=claim, verdict="supported", reason=f"Gives the same answer as “{answer}”.", sources=(0,))
    other = Verdict(claim=claim, verdict="contradicted", reason=f"The answer given is “{answer}”.", sources=(0,))
    claim, answer = in_like_terms(claim, answer)
    if claim.casefold().rstrip(".") == answer.casefold().rstrip("."):
        return same
    if other_number(claim, answer, asked) and other_number(answer, claim, asked):
        return other
    said = as_statement(question, claim) if is_bare(claim) or is_yes_or_no(claim) else claim
    given = as_statement(question, answer)
    forward, backward = nli.infer([(given, said), (said, given)])
    # The model may take added detail for a contradiction. A real one holds both ways.
    if min(forward.contradiction, backward.contradiction) >= LIKELY:
        return other
    if is_yes_or_no(answer):
        agrees = backward.entailment >= LIKELY
    else:
        claim_vector, answer_vector = vectors.embed([claim, answer])
        related = _share_words(claim, answer, asked) or claim_vector @ answer_vector >= _RELATED
        agrees = bool(related) and (negates(claim) == negates(answer) or backward.entailment >= LIKELY)
    return same if agrees else Verdict(claim=claim, verdict="absent", reason=f"The source says only “{answer}”.")


def beyond_the_answer(question: str, verdicts: list[Verdict], answer: str, vectors: VectorModel) -> dict[str, Verdict]:
    """A few words bear out one sentence at most. Others that mention them go on to say what the source does not."""
    sentences = [found.claim for found in verdicts if found.supported and not is_bare(found.claim)]
    if len(sentences) < 2:
        return {}
    given, *others = vectors.embed([as_statement(question, answer), *sentences])
    _, nearest = max(zip((float(given @ other) for other in others), sentences, strict=True))
    reason = f"The source says only “{answer}”."
    return {claim: Verdict(claim=claim, verdict="absent", reason=reason) for claim in sentences if claim != nearest}


def compare_yes_or_no(claim: str, source: str) -> Verdict | None:
    """The verdict, if both open with yes or no and that settles it."""
    said, given = polarity(claim), polarity(source)
    if said is None or given is None or not (is_yes_or_no(claim) or is_yes_or_no(source)):
        return None
    if said != given:
        return Verdict(claim=claim, verdict="contradicted", reason="One answers yes, and the other no.", sources=(0,))
    return Verdict(claim=claim, verdict="supported", reason=f"Both answer {'yes' if said else 'no'}.", sources=(0,))


def _share_words(claim: str, answer: str, asked: frozenset[str]) -> bool:
    """Half of the shorter one's own words, or the end of a name."""
    said, given = (terms(text) - asked or terms(text) for text in (claim, answer))
    surname = terms(answer.split()[-1]) if answer.istitle() else frozenset()
    shared = said & given
    return bool(shared & surname) or 2 * len(shared) >= max(1, min(len(said), len(given)))
