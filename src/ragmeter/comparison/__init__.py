"""Compares runs or result files, question by question, and gives a verdict."""
