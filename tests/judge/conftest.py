import pytest

from doubles.judge import JudgeServer


@pytest.fixture
def server():
    with JudgeServer() as judge:
        yield judge


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("ragmeter.judge.llm.connection.backoff", lambda attempt: 0.002)
