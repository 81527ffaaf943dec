"""Splits text into sentences."""

import re
from collections.abc import Iterator

LIST_MARKER = re.compile(r"(?:[-*+–—>]|#{1,6}|\(?\d{1,2}[.)]|\(?[a-z]\))\s+|[•·▪◦‣]\s*")

_ENDING = re.compile(r"""(?<![.!?…])[.!?…]+["'”’»“)\]*_]*(?:\s?\[\d[\d,\s]{0,20}\])*\s+|[。！？।؟]+[」』”）]*\s*""")
_LAST_WORD = re.compile(r"[\w.°]*$")
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+[^\W\d_]|[A-Z]")
_ABBREVIATION = re.compile(r"Mrs?|Ms|Dr|Prof|St|Mt|Gen|Sen|Rev|Lt|Col|Capt|Sgt|Gov|vs?|cf|approx|incl|bzw|ca|vgl|z")
_BEFORE_NUMBER = re.compile(r"no|nr|fig|vol|pp?|art|sec|ch|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec", re.I)
# German writes its ordinals with a full stop: "am 14. März".
_ORDINAL = re.compile(r"\b(?:[aiv]o?m|zum|zur|de[mnrs]|die|das) \d{1,2}$", re.I)
_OPENER = re.compile(r"(?:The|It|Its|This|These|They|There|He|She|We|You|In|If|However)\b")
_WRAPPED_WIDTH = 50


def split_sentences(text: str) -> list[str]:
    """Each is a stretch of the text, stripped. A list item or a heading is a sentence, and a wrapped line is not."""
    return [sentence for block in _blocks(text) for part in _split(block) if (sentence := part.strip())]


def _blocks(text: str) -> Iterator[str]:
    block: list[str] = []
    for line in text.splitlines(keepends=True):
        if block and not _wraps(block[-1].strip(), line.strip()):
            yield "".join(block).strip()
            block = []
        block.append(line)
    yield "".join(block).strip()


def _wraps(line: str, following: str) -> bool:
    if not line or not following or LIST_MARKER.match(following) or line.startswith(("#", "|")):
        return False
    if following[0].islower() or line.endswith(","):
        return len(line) >= _WRAPPED_WIDTH / 2 and not line.endswith((":", ".", "!", "?"))
    return len(line) >= _WRAPPED_WIDTH and not line.endswith(":") and not LIST_MARKER.match(line)


def _split(block: str) -> Iterator[str]:
    start = 0
    marker = LIST_MARKER.match(block)
    for ending in _ENDING.finditer(block, marker.end() if marker else 0):
        before = block[max(start, ending.start() - 30) : ending.start()]
        if _ends_sentence(before, ending.group().rstrip(), block[ending.end() : ending.end() + 10]):
            yield block[start : ending.end()]
            start = ending.end()
    yield block[start:]


def _ends_sentence(before: str, mark: str, after: str) -> bool:
    word = found.group() if (found := _LAST_WORD.search(before)) else ""
    if mark != ".":
        return not (after[:1].islower() and len(mark) > 1)  # an ellipsis, or a quotation that its sentence outlasts
    if before.isdigit() and len(before) <= 2:  # the number of a step
        return False
    if _INITIALS.fullmatch(word):
        return word not in ("e.g", "i.e") and bool(_OPENER.match(after))
    if after[:1].islower() and word.lower() in ("etc", "inc", "ltd", "co", "corp", "jr", "sr", "al", "oz", "ft", "min"):
        return False
    if after[:1].isdigit() and _BEFORE_NUMBER.fullmatch(word):
        return False
    return not (_ABBREVIATION.fullmatch(word) or _ORDINAL.search(before))
