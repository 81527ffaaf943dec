"""A small RAG system to try ragmeter on."""
