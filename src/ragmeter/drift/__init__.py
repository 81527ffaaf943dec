"""Watches a series of runs for getting worse, and says what changed."""
