"""The demo's own corpus: the language reference that every Python carries for `help()`."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from ragmeter.dataset.corpus import Document

GOLDEN_SET = Path(__file__).with_name("golden.jsonl")

_NOT_PROSE = re.compile(r"::=|>>>|\+--|\*{4}|={4}|-{4}|^(Changed|New|Added|Deprecated) (in|since) version|^\*\*PEP")
_ENDS_AS_PROSE = re.compile(r"[.:?][)\"”*]*( \[\d+\])?$")
_SIGNATURE = re.compile(r"(?:(?:class|classmethod|static) )?([\w.]+)\(.*\)")
_MARKUP = re.compile(r"(?<![\w\"*])\*{1,2}(\w[^*\"]*)\*{1,2}(?![\w\"])")
_FOOTNOTE = re.compile(r" \[\d+\]")


def python_reference() -> list[Document]:
    from pydoc_data.topics import topics

    return documents_of(topics)


def documents_of(topics: Mapping[str, str]) -> list[Document]:
    """A document for each topic. Broad topics repeat narrow ones, so a paragraph stays in the shortest that has it."""
    seen: set[str] = set()
    documents = []
    for name in sorted(topics, key=lambda name: (len(topics[name]), name)):
        if fresh := [paragraph for paragraph in dict.fromkeys(_prose(topics[name])) if paragraph not in seen]:
            seen.update(fresh)
            documents.append(Document(name, topics[name].partition("\n")[0], "\n\n".join(fresh)))
    return documents


def _prose(topic: str) -> Iterator[str]:
    """The paragraphs without grammar, code and tables. One that describes a method starts with the method's name."""
    method, method_indent = "", 0
    for block, following in pairwise([*topic.split("\n\n"), ""]):
        paragraph = " ".join(re.sub(r"(?<=\w-)\n\s*", "", block).split())
        if _indent(block) <= method_indent:
            method = ""
        if (signature := _SIGNATURE.fullmatch(paragraph)) and _indent(following) > _indent(block):
            method, method_indent = f"{signature[1].removeprefix('object.')}(): ", _indent(block)
        elif _ENDS_AS_PROSE.search(paragraph) and len(paragraph.split()) > 4 and not _NOT_PROSE.search(paragraph):
            yield method + _FOOTNOTE.sub("", _MARKUP.sub(r"\1", paragraph))


def _indent(block: str) -> int:
    return len(block) - len(block.lstrip(" "))
