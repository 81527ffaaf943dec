"""Turns a file's bytes into text."""

import codecs
import re

from ragmeter.errors import InputError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What spreadsheets save in. Left to choose among all that it knows, the detector picks rare ones for short files.
_LEGACY = ["cp1252", "mac_roman", "cp850", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"]
_LEGACY += ["cp874", "cp932", "gb18030", "cp949", "cp950"]
_CURE = "Save it as UTF-8, or name its `encoding` under [reading] in the profile."
# Signs that bytes were not Windows-1252: a symbol inside a word, a capital after a small letter, a run of accents.
_NOT_WESTERN = re.compile(
    r"[a-zA-Z][ƒ„†‡ˆ‰‹›˜¡¢£¤¥¦§¨©¬¯±²³µ¶¸¹¼½¾¿÷‚][a-z]|[a-z][À-ÞŠŽŒŸ]|[À-ÿ]{4}|[^\x00-\x7f]{6}|[^\W\d]þ"
)


def decode(name: str, content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    encoding = encoding or next((name for mark, name in _MARKS if content.startswith(mark)), None) or _wide(content)
    notes = []
    if encoding is None and b"\0" in content[:4096]:
        raise _not_text(name)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or _mostly_utf8(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{name}, line {line}: not {encoding or 'UTF-8'}, unlike the text around it. {_CURE}"
            ) from None
        encoding = _guess(name, content)
        text = content.decode(encoding)
        word = re.search(r"\w{0,15}[^\x00-\x7f]\w{0,15}", text)
        example = f", which gives `{word[0]}`" if word else ""
        notes.append(f"The file is not UTF-8, and was read as {encoding}{example}. Is that wrong? {_CURE}")
    return text.lstrip("\ufeff").rstrip("\x1a\0"), notes


def _not_text(name: str) -> InputError:
    return InputError(f"{name} is not a table. Give CSV, TSV, JSON, JSON Lines, YAML, a workbook or Parquet.")


def _wide(content: bytes) -> str | None:
    """UTF-16 with no mark shows as a zero beside each letter of the header."""
    if re.match(rb"([^\0]\0){4}", content):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[^\0]){4}", content) else None


def _mostly_utf8(content: bytes) -> bool:
    """Files that two programs wrote into have no one encoding."""
    lines = [line for line in content.split(b"\n") if not line.isascii()]
    valid = sum("\ufffd" not in line.decode(errors="replace") for line in lines)
    return valid * 10 >= len(lines)


def _guess(name: str, content: bytes) -> str:
    from charset_normalizer import from_bytes

    fitting = [encoding for encoding in _LEGACY if _decodes(content, encoding)]
    if "cp1252" in fitting and not _NOT_WESTERN.search(content.decode("cp1252")):
        return "cp1252"
    sample = b" ".join(word for word in content[:2_000_000].split() if not word.isascii())
    best = from_bytes(sample or content, cp_isolation=fitting, threshold=0.5).best() if fitting else None
    if best is None:
        raise InputError(f"{name} is not UTF-8, and its encoding cannot be told. {_CURE}")
    return best.encoding


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
