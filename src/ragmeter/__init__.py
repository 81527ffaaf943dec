"""Measure a RAG system. The names in `__all__` are the whole Python API; submodules are internal."""

from ragmeter import telemetry as _telemetry

_telemetry.turn_off()
