"""Turns a file's bytes into text."""

import codecs
import re
from collections import Counter

from ragmeter.errors import InputError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What spreadsheets save in, the likeliest first.
_LATIN = ["cp1252", "mac_roman", "cp850", "cp1250", "cp1254", "cp1257"]
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
# A general detector tells scripts apart, but not Latin code pages in a short file. The letters of languages do.
_ALPHABETS = "äöüßé àâçéèêëîïôùûœ áéíóúñü ãõáàâçéêíóôú àèéìòù åäöé åæøé áðéíóúýþæö ąćęłńóśźż áčďéěíňóřšťúůýž"
_ALPHABETS += " áäčďéíľĺňóôŕšťúýž áéíóöőúüű ăâîşţ čćđšž çğıİöşüâ ąčęėįšųūž āčēģīķļņšūž äöõüšž"
_SIGN = re.compile(r"[’–—…´\xa0]|(?<![a-z])[‘“„«»¿¡€£¥§µ•±×½¼¾°]|[”“»€°²³©®™ºª×](?![a-z])")
_CURE = "Save it as UTF-8, or name its `encoding` under [reading] in the profile."


def decode(name: str, content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    encoding = encoding or next((name for mark, name in _MARKS if content.startswith(mark)), None) or _wide(content)
    notes = []
    if encoding is None and re.search(rb"[\0-\x08]", content[:32]):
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
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")  # DOS's end mark, and fixed-width padding
    return _unfenced(text), notes


def _unfenced(text: str) -> str:
    """A table copied from a chat comes in a Markdown fence. Its line is left empty, so that rows keep their numbers."""
    fence = re.match(r"\s*```\w*", text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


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
    words = [word for word in content.split() if not word.isascii()][:2000]
    sample = b" ".join(words)
    latin = {encoding: _sense(sample.decode(encoding)) for encoding in _LATIN if _decodes(content, encoding)}
    best = max(latin, key=latin.__getitem__)
    if latin[best] >= 0.9 and not re.search(rb"[^\0-\x7f]{5}", sample):
        return best
    from charset_normalizer import from_bytes

    others = [encoding for encoding in _OTHER_SCRIPTS if _decodes(content, encoding)]
    other_script = others and len(re.findall(rb"[^\0-\x7f]{3}", sample)) * 2 > len(words)
    if other_script and (found := from_bytes(sample, cp_isolation=others, threshold=0.5).best()):
        return found.encoding
    if other_script or latin[best] < 0.5:
        raise InputError(f"{name} is not UTF-8, and its encoding cannot be told. {_CURE}")
    return best


def _sense(text: str) -> float:
    """The share of the characters beyond ASCII that are one language's letters, or signs in their usual places."""
    letters = Counter(re.findall(r"[^\0-\x7f]", re.sub(r"(?<=[a-z])[À-ÖØ-ÞŠŽŒŸ]", "", text)))
    spelled = max(sum(map(letters.__getitem__, {*alphabet, *alphabet.upper()})) for alphabet in _ALPHABETS.split())
    return (spelled + len(_SIGN.findall(text))) / len(re.findall(r"[^\0-\x7f]", text))


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
