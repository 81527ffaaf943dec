import json
import os
import signal
import sys
import tempfile
from dataclasses import dataclass

import pytest
from hypothesis import settings

from doubles.judge import JudgeServer
from prefect_servers import real_prefect_server
from ragmeter.utils import telemetry

telemetry.turn_off()
# A shell that runs the tests in the background hands down an ignored SIGINT, and tests press Ctrl-C on their children.
signal.signal(signal.SIGINT, signal.default_int_handler)
_PREFECT_HOME = tempfile.TemporaryDirectory()
os.environ["PREFECT_HOME"] = _PREFECT_HOME.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a ragmeter home of its own, and none of the user's services."""
    for name in [name for name in os.environ if name.startswith(("LANGFUSE_", "OPENAI_", "PREFECT_API_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAGMETER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def ragmeter(capsys, monkeypatch):
    """Runs the command in this process."""
    from ragmeter.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ragmeter", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(int(ended.value.code or 0), *capsys.readouterr())
        assert "Traceback" not in ran.err, ran.err
        return ran

    return run


@pytest.fixture
def judge():
    with JudgeServer() as server:
        yield server


@pytest.fixture
def write_profile(tmp_path, judge):
    """Writes cases and a profile for the loopback judge. `top` and `more` are TOML, before and after its tables."""

    def write(cases=(), sut=None, *, name="bot", top="", more=""):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
        system = f'[sut]\nbase_url = "{sut.base_url}"\nmodel = "bot"\n' if sut else ""
        path = tmp_path / f"{name}.toml"
        path.write_text(
            f'dataset = "{name}.jsonl"\n{top}\n{system}'
            f'[embeddings]\nbase_url = "{judge.base_url}"\nmodel = "words"\n'
            f'[judge]\nbase_url = "{judge.base_url}"\nmodel = "rules"\n{more}\n'
        )
        return path

    return write


@pytest.fixture(scope="session")
def _prefect_server(tmp_path_factory):
    with real_prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def prefect_url(_prefect_server, monkeypatch):
    """One real Prefect server for all tests, named in PREFECT_API_URL."""
    monkeypatch.setenv("PREFECT_API_URL", _prefect_server)
    return _prefect_server
