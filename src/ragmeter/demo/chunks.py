"""Cuts documents into chunks."""

import re
from collections.abc import Iterator

from ragmeter.dataset.corpus import Document
from ragmeter.sentences import split_sentences

CHUNK_CHARACTERS = 600


def chunks_of(document: Document) -> Iterator[Document]:
    """A chunk for each paragraph, with a long one cut between sentences. A chunk keeps its document's id."""
    for paragraph in re.split(r"\n\s*\n", document.text):
        text = ""
        for sentence in split_sentences(paragraph):
            if text and len(text) + len(sentence) >= CHUNK_CHARACTERS:
                yield Document(document.id, document.title, text)
                text = ""
            text = f"{text} {sentence}".lstrip()
        if text:
            yield Document(document.id, document.title, text)
