"""Keeps exported text from running as a formula, with a leading apostrophe that the reader takes off again."""

import re

_RISKY = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
# Text such as `'+' joins strings` opens with a quotation and no escape, so the escape of `+' joins` is two apostrophes.
_QUOTATION = re.compile(r"'[=+\-@][\w=+\-@]*'(?!\w)")


def escape(text: str) -> str:
    if not _RISKY.match(text) or _QUOTATION.match(text):
        return text
    return "''" + text if _QUOTATION.match("'" + text) else "'" + text


def unescape(text: str) -> str:
    if not text.startswith("'") or not _RISKY.match(text) or _QUOTATION.match(text):
        return text
    return text[2:] if _QUOTATION.match(text, 1) else text[1:]
