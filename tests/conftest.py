import os

import pytest
from hypothesis import settings

import ragmeter  # noqa: F401  (turns telemetry off before any test imports a dependency)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a ragmeter home of its own, and none of the user's services."""
    for name in [name for name in os.environ if name.startswith(("LANGFUSE_", "OPENAI_", "PREFECT_API_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAGMETER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
