"""Prefect tasks, thin over the library."""
