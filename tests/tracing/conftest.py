import pytest

from doubles.langfuse import KEYS, LangfuseServer
from doubles.shop import Shop


@pytest.fixture
def langfuse(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ragmeter.tracing.export._SECONDS_BETWEEN_POLLS", 0.05)
    monkeypatch.setattr("ragmeter.tracing.sender.backoff", lambda attempt: 0.01)
    with LangfuseServer() as server:
        yield server


@pytest.fixture
def shop():
    with Shop() as server:
        yield server
