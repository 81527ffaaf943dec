"""Small utilities that know nothing of RAG."""
