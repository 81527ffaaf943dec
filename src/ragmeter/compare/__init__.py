"""Pairs two runs or result files, and decides between them."""
