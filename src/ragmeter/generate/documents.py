"""Reads the documents to draft from: a folder of files, one file, or a corpus table."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ragmeter.dataset.corpus import Document, read_corpus
from ragmeter.dataset.review import read_document_ids
from ragmeter.generate.extraction import READERS, Extracted, Unreadable
from ragmeter.text import encodable, shorten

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
