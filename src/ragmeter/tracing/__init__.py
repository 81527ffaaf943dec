"""Langfuse: traces and scores go there, and golden sets and the system's own spans come from there."""
