"""The words of a text that carry its content, in a form that lets two texts be compared."""

import math
import re
import textwrap
import unicodedata
from decimal import Decimal
from functools import lru_cache


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


FUNCTION_WORDS = word_set(
    """a an the and or but nor so yet if then than that this these those there here it its itself they them their
    theirs he him his she her we us our you your yours yourself i me my who whom whose which what when where why how
    whether while whereas because since as of in on at to for from by with within into onto about through via per
    upon is are was were be been being am do does did done doing have has had having can could may might must shall
    should will would not no yes also too very just such some any each every other another both either own same
    however therefore thus hence additionally furthermore moreover overall finally etc s t d ll re ve m e g"""
)
# Words with which a writer frames a fact. A source need not have them, though a short answer may be one.
_FRAMING = """
    important crucial essential key main primary significant role play various several certain specific particular
    different general typical usual often common include involve use provide help allow ensure make get need require
    depend factor thing way example case aspect type kind term due based according following regarding related refer
    known consider mention note suggest indicate explain describe discuss highlight emphasize recommend conclude appear
    seem see say mean information detail passage context answer question additional further proper able like well
    respective"""
_CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty"""
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: str(value) for words in (_CARDINALS, _ORDINALS) for value, word in enumerate(words.split())}
_NUMBER_WORDS |= {word: f"{tens}0" for tens, word in enumerate(_TENS.split(), 3)}
_MONTHS = "january february march april may june july august september october november december"
_SPELLINGS = _NUMBER_WORDS | {month[:3]: month for month in _MONTHS.split()} | {"sept": "september"}

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces: each character stands as a word
_TOKEN = re.compile(rf"[{_UNSPACED}]|(\d+(?:[.,]\d+)*)(?:st\b|nd\b|rd\b|th\b)?|[^\W\d_{_UNSPACED}]+")
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_ENUMERATION = re.compile(r"(?<![\d,.])\d{1,2}(?:,\d{1,2}){2,}(?!,?\d)")  # "1,2,3" is no number
_CONTRACTION = re.compile(r"\b(?:can['’]t|cannot|won['’]t)\b|n['’]t\b")
_SUFFIX = re.compile(r"(?<=...)(?:ations?|ions?|ments?|ness|ings?|ied|ies|ed|es|ers?|ly|al|(?<!s)s|e|y)$")
_STEM_LENGTH = 6
_MOST_CHARACTERS = 450

_NEGATIONS = word_set("not no never none neither nor without nicht kein keine keinen nie niemals pas jamais nunca")
_NOT_NEGATING = re.compile(r"^no[,.]|\bnot only\b", re.I)
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_ROUGH = re.compile(r"\b(?:about|around|roughly|nearly|almost|approximately|over|under|than|least|most) \W?\d", re.I)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_ACRONYM = re.compile(r"\([A-Z]{2,}\)|\b[A-Z]{2,} (?=\()")  # beside what it stands for
_CLAUSE_END = re.compile(r";|, (?:and|but|while|whereas|so|which|because|although) | but ")
_NEGATIVE = re.compile(r"(?:(?<=[^\W\d] )|^)[-−](\d+(?:\.\d+)?)")


def tokens(text: str) -> list[str]:
    """Words and numbers, without case or accents. A number has one spelling: "1,000.0" is "1000", "two" is "2"."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = _CONTRACTION.sub(" not", "".join(letter for letter in letters if not unicodedata.combining(letter)))
    plain = _ENUMERATION.sub(lambda found: found[0].replace(",", ", "), plain)
    return [_number(found[1]) if found[1] else _SPELLINGS.get(found[0], found[0]) for found in _TOKEN.finditer(plain)]


@lru_cache(maxsize=4096)
def terms(text: str) -> frozenset[str]:
    """The stems of its content words."""
    return frozenset(stem(token) for token in tokens(text) if token not in FUNCTION_WORDS)


def substance(text: str) -> frozenset[str]:
    """Its terms without those that only frame a fact."""
    return terms(text) - terms(_FRAMING)


def typed_plainly(text: str) -> str:
    """Without what a writer changes in copying: the style of quotes, the first capital and the full stop."""
    return re.sub('["“”‘’„«»]', "'", text[:1].lower() + text[1:]).rstrip(". ")


def stem(token: str) -> str:
    if token[0].isdigit():
        return token
    return re.sub(r"(.)\1$", r"\1", _SUFFIX.sub("", _SUFFIX.sub("", token))[:_STEM_LENGTH])


def _number(written: str) -> str:
    number = written.replace(",", "") if _THOUSANDS.fullmatch(written) else written
    return f"{Decimal(number).normalize():f}" if re.fullmatch(r"\d{1,20}(?:\.0+)?", number) else number


def pieces(sentence: str) -> list[str]:
    """The sentence on one line or, if it runs on and on, in even parts, so that a model reads all of it."""
    line = " ".join(sentence.split())
    most = _MOST_CHARACTERS // 3 if re.search(f"[{_UNSPACED}]{{5}}", line) else _MOST_CHARACTERS
    if len(line) <= most:
        return [line]
    return textwrap.wrap(line, len(line) // math.ceil(len(line) / most) + 30, break_on_hyphens=False)


def negates(text: str) -> bool:
    return not _NEGATIONS.isdisjoint(tokens(_NOT_NEGATING.sub("", text)))


def other_number(claim: str, premise: str, asked: frozenset[str]) -> str | None:
    """Says so if the claim has a figure that the premise lacks, and the premise one that the claim lacks."""
    signed = set(_NEGATIVE.findall(claim)) ^ set(_NEGATIVE.findall(premise))
    if signed & _figures(claim) & _figures(premise) and not re.search(r"minus|negative|below", claim + premise):
        return "The source has the opposite sign"
    claimed, given = _figures(claim) - terms(premise) - asked, _figures(premise) - terms(claim)
    if not (claimed and given) or _ROUGH.search(claim):
        return None
    return f"The source has {', '.join(sorted(given)[:3])} and not {', '.join(sorted(claimed)[:3])}"


def differs_in_particulars(claim: str, closest: str, known: frozenset[str]) -> bool:
    """Whether the claim has a figure or a name that is not `known`, or only one of the two texts is negated."""
    particulars = _figures(claim) | terms(" ".join(_NAME.findall(_ACRONYM.sub("", claim))))
    return not particulars <= known or _negated_apart(claim, closest)


def _negated_apart(claim: str, closest: str) -> bool:
    """A negation in another clause of a long sentence says nothing against the claim."""
    if negates(claim):
        return not negates(closest)
    wanted = terms(claim)
    clauses = _CLAUSE_END.split(closest)
    denied = wanted & terms(" ".join(filter(negates, clauses)))
    return bool(denied - terms(" ".join(clause for clause in clauses if not negates(clause))))


def _figures(text: str) -> frozenset[str]:
    return terms(" ".join(_FIGURE.findall(text)))
