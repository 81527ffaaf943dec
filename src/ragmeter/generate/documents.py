"""Reads the documents to draft from: files of plain text, Markdown, HTML or PDF, or a corpus."""

import codecs
import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

from ragmeter.dataset.corpus import Document, read_corpus
from ragmeter.dataset.reading import decode
from ragmeter.dataset.review import read_document_ids
from ragmeter.errors import InputError
from ragmeter.utils.text import count, encodable, shorten

_CHARSET = re.compile(rb"""<meta[^>]{0,200}charset=["']?([\w-]+)""", re.IGNORECASE)
_UNREAD = {"script", "style", "template", "noscript", "nav", "svg"}
_BLOCKS = re.compile("p|div|li|tr|h[1-6]|section|article|header|footer|aside|main|table|pre|blockquote|d[dt]|[uo]l")


class Unreadable(Exception):
    """Says why a file gives no text."""


class Extracted(NamedTuple):
    text: str
    title: str = ""
    warning: str | None = None


def _plain(content: bytes, encoding: str | None = None) -> Extracted:
    try:
        text, guessed = decode("", content, encoding)
    except InputError:
        raise Unreadable("it is not text in an encoding that can be told. Save it as UTF-8") from None
    warning = "it is not UTF-8, so its encoding was guessed. Save it as UTF-8 to be sure" if guessed else None
    return Extracted(text.replace("\r\n", "\n").replace("\r", "\n"), warning=warning)


def _markdown(content: bytes) -> Extracted:
    found = _plain(content)
    text = re.sub(r"\A---\n\w+:.*?\n---\n", "", found.text, flags=re.DOTALL)  # front matter
    heading = re.match(r"\s*# +(.+)", text)
    return found._replace(text=text, title=heading[1] if heading else "")


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.title = ""
        self._hidden: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNREAD or tag == "title":
            self._hidden.append(tag)
        self.parts.append("\n\n" if _BLOCKS.fullmatch(tag) else {"br": "\n", "td": " | ", "th": " | "}.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in self._hidden:
            del self._hidden[self._hidden.index(tag) :]
        self.parts.append("\n\n" if _BLOCKS.fullmatch(tag) else "")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.parts.append(re.sub(r"\s+", " ", data))
        elif self._hidden == ["title"]:
            self.title += data


def _html(content: bytes) -> Extracted:
    found, page = _plain(content, _declared_encoding(content)), _Page()
    page.feed(found.text)
    page.close()
    return found._replace(text="".join(page.parts), title=page.title)


def _declared_encoding(content: bytes) -> str | None:
    """Heeded only if the bytes are not UTF-8: editors convert a page and leave its declaration."""
    declared = _CHARSET.search(content[:4096])
    if not declared or "\ufffd" not in content.decode(errors="replace"):
        return None
    try:
        name = codecs.lookup(declared[1].decode()).name
        "a".encode(name)
    except (LookupError, UnicodeError):
        return None
    return {"utf-8": None, "iso8859-1": "cp1252"}.get(name, name)  # as browsers read Latin-1


def _pdf(content: bytes) -> Extracted:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it logs each flaw that it works round
    try:
        pages = [page.extract_text() for page in PdfReader(io.BytesIO(content)).pages]
    except FileNotDecryptedError:
        raise Unreadable("it needs a password. Save a copy without one") from None
    except Exception as error:  # a damaged file raises errors of every kind
        raise Unreadable(f"it is not a readable PDF ({shorten(str(error), 80)}). Export it again") from None
    blank = [str(number) for number, text in enumerate(pages, 1) if not text.strip()]
    if len(blank) == len(pages):
        raise Unreadable("it has no text, and may be a scan. Run OCR on it")
    warning = f"{count(len(blank), 'page')} had no text, and may be scanned: {shorten(', '.join(blank), 80)}"
    return Extracted("\n\n".join(pages), warning=warning if blank else None)


READERS: dict[str, Callable[[bytes], Extracted]] = {
    **dict.fromkeys((".txt", ".text", ".rst"), _plain),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".pdf": _pdf,
}


MAX_DOCUMENT_BYTES = 200_000_000


@dataclass
class Library:
    documents: list[Document] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # each file that gave no text, with the reason
    notes: list[str] = field(default_factory=list)


def read_library(source: Path) -> Library:
    """A file's id is its path from the folder, with forward slashes."""
    library = Library()
    if _is_table(source):
        library.documents = read_corpus(source, library.notes.append)
        return library
    for name, path in _files(source, library.skipped):
        try:
            found = _extract(path)
        except Unreadable as error:
            library.skipped[name] = f"{error}."
            continue
        library.documents.append(Document(name, shorten(encodable(found.title or path.stem)), encodable(found.text)))
        if found.warning:
            library.notes.append(f"{name}: {found.warning}.")
    return library


def document_ids(source: Path) -> set[str]:
    """Files of any kind count, since a RAG system may index more kinds than are read here."""
    return read_document_ids(source) if _is_table(source) else {name for name, _ in _files(source, {})}


def _is_table(source: Path) -> bool:
    return not source.is_dir() and not (source.suffix.lower() in READERS and source.exists())


def _files(source: Path, skipped: dict[str, str]) -> Iterator[tuple[str, Path]]:
    """Hidden files and folders, such as .git, are no documents."""
    if not source.is_dir():
        yield encodable(source.name), source
        return

    def name_of(path: Path) -> str:
        return encodable(path.relative_to(source).as_posix())

    def refused(error: OSError) -> None:
        skipped[name_of(Path(error.filename))] = f"{error.strerror}. Check the folder's permissions."

    for folder, folders, files in os.walk(source, onerror=refused):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for link in (path for name in folders if (path := Path(folder, name)).is_symlink()):
            skipped[name_of(link)] = "it is a link to a folder, and those are not followed."
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            yield name_of(path), path


def _extract(path: Path) -> Extracted:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise Unreadable("it is not text, Markdown, HTML or PDF")
    try:
        if not path.is_file():
            raise Unreadable("it is a broken link, or no ordinary file")
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise Unreadable(f"it is over {MAX_DOCUMENT_BYTES // 10**6} MB, the limit. Split it")
        found = reader(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"{error.strerror}. Check the file's permissions") from None
    if not found.text.strip():
        raise Unreadable("it has no text")
    return found
