"""Presents results: as sentences, Markdown, flat records, JUnit XML and HTML."""
