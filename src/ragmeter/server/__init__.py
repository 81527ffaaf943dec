"""Starts Prefect's server, registers deployments, and launches flows."""
