"""Drafts a golden set from documents, with an LLM."""
