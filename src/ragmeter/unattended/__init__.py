"""Runs that nobody watches: what starts them, how they end, and who is told."""
