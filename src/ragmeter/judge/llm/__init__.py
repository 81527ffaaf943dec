"""The judge that is any OpenAI-compatible endpoint."""
