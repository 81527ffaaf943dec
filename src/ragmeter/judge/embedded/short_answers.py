"""Answers such as "118" or "No", which make sense only with their question."""

import re
from decimal import Decimal

from ragmeter.judge.embedded.embedder import VectorModel
from ragmeter.judge.embedded.nli import LIKELY, NliModel
from ragmeter.judge.embedded.words import FUNCTION_WORDS, negates, other_number, terms
from ragmeter.models.rows import Verdict
from ragmeter.utils.sentences import split_sentences

_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should|must|may)"
_STATEMENT = re.compile(rf"\b{_AUXILIARY}(?:n['’]t|not)?\b|^(?:I|We|You|He|She|It|They) [a-z]")
_YES_OR_NO = re.compile(r"(?:(yes|ja|oui|sí)|no|nein|non)\s*(?:[,.!;:–—]|- |$)", re.I)
_ECHO = re.compile(rf"\W*(?:(?:it|they|he|she|you|we|there) {_AUXILIARY}(?:n['’]t| ?not|['’]t)?)?\W*", re.I)
_CLOSED = re.compile(rf"({_AUXILIARY}) (.+)", re.I)
_ADVERBIAL = re.compile(rf"(when|where|why|how(?: long| often)?) {_AUXILIARY} (.+)", re.I)
_OBJECT = re.compile(r"(?:who|whom|what|which|how many|how much)((?: \w+){0,3}?) (?:do|does|did) (.+)", re.I)
_SUBJECT = re.compile(r"\b(?:who|whom|what|which|how many|how much)\b", re.I)
_OPEN = re.compile(r"(?:who|whom|whose|what|which|when|where|why|how)\b", re.I)
_MOST_TERMS = 6

_ACRONYM = re.compile(r"\b[A-Z]{2,6}\b")
_INITIALS = re.compile(r"\b((?:[A-Z]\. ?)+)([A-Z]\w+)")
_NAME = re.compile(r"[A-Z]\w+(?: (?:(?:of|and|for|the) )*[A-Z]\w+)+")
_MEASURE = re.compile(r"(?<![\d.])\d+\.\d+(?= ?%| (?:percent|thousand|[mb]illion|trillion)\b)")  # and so no version

_RELATED = 0.6  # the cosine of two answers that may be the same in other words


def is_bare(text: str) -> bool:
    """Whether it is a name, a number or a phrase, and no statement."""
    words = text.split()
    if not 0 < len(terms(text)) <= _MOST_TERMS or _STATEMENT.search(text):
        return False
    ordinary = [word for word in words[1:] if word[0].islower() and terms(word)]
    return not (ordinary and len(words) > 2 and text.rstrip().endswith((".", "!")))


def polarity(text: str) -> bool | None:
    """The yes or no that it opens with."""
    found = _YES_OR_NO.match(text.strip())
    return bool(found[1]) if found else None


def is_yes_or_no(text: str) -> bool:
    found = _YES_OR_NO.match(text.strip())
    return bool(found and _ECHO.fullmatch(text.strip(), found.end()))


def is_closed(question: str) -> bool:
    """Whether yes or no could answer it."""
    return not _OPEN.match(_last_sentence(question))


def as_statement(question: str, answer: str) -> str:
    """The question with the answer in its gap. The grammar is rough, which an NLI model forgives."""
    asked = _last_sentence(question)
    if is_yes_or_no(answer):
        closed = _CLOSED.fullmatch(asked)
        subject = closed[2] if closed else asked
        return f"{subject}." if polarity(answer) else f"It is not true that {subject}."
    answer = answer.rstrip(". ")
    if found := _ADVERBIAL.fullmatch(asked):
        link = "in " if found[1].lower() in ("when", "where") and not re.match(r"(?i)(in|on|at) ", answer) else ""
        return f"{found[2]} {link}{answer}."
    if found := _OBJECT.fullmatch(asked):
        return f"{found[2]} {answer}{found[1]}."
    if found := _SUBJECT.search(asked):
        return f"{asked[: found.start()]}{answer}{asked[found.end() :]}."
    return f"{asked}: {answer}."


def _last_sentence(question: str) -> str:
    return (split_sentences(question) or [""])[-1].rstrip("?. ")


def _in_like_terms(claim: str, answer: str) -> tuple[str, str]:
    claim, answer = _spelled_out(claim, answer), _spelled_out(answer, claim)
    return _unrounded(claim, answer), _unrounded(answer, claim)


def _spelled_out(text: str, other: str) -> str:
    names = {"".join(word[0] for word in _words(name)): name for name in _names(other)}

    def person(found: re.Match[str]) -> str:
        name = names.get(re.sub(r"\W", "", found[1]) + found[2][0], "")
        return name if name.endswith(f" {found[2]}") else found[0]

    text = _INITIALS.sub(person, text)
    return _ACRONYM.sub(lambda found: found[0] if found[0] in other else names.get(found[0], found[0]), text)


def _names(text: str) -> list[str]:
    return [found[0].removeprefix("The ") for found in _NAME.finditer(text)]


def _words(name: str) -> list[str]:
    return [word for word in name.split() if word not in FUNCTION_WORDS]


def _unrounded(text: str, other: str) -> str:
    def exact(found: re.Match[str]) -> str:
        decimals = len(found[0].partition(".")[2])
        finer = (figure for figure in _MEASURE.findall(other) if len(figure.partition(".")[2]) > decimals)
        near = (figure for figure in finer if 2 * abs(Decimal(figure) - Decimal(found[0])) <= Decimal(10) ** -decimals)
        return next(near, found[0]) if Decimal(found[0]) >= 1 else found[0]

    return _MEASURE.sub(exact, text)


def compare_answers(question: str, claim: str, answer: str, nli: NliModel, vectors: VectorModel) -> Verdict:
    """Such a source says nothing but the answer, so a claim may give it more or less exactly, or in a sentence."""
    asked = terms(question)
    same = Verdict(claim=claim, verdict="supported", reason=f"Gives the same answer as “{answer}”.", sources=(0,))
    other = Verdict(claim=claim, verdict="contradicted", reason=f"The answer given is “{answer}”.", sources=(0,))
    claim, answer = _in_like_terms(claim, answer)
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
