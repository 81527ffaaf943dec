"""The server process, which both `serve` and the commands start."""

import select
import socket
import stat
from importlib.metadata import version

import httpx
import pytest

from ragmeter.errors import CannotMeasure
from ragmeter.server.process import Address, ServerProcess

LOOPBACK = Address("127.0.0.1", 0)


@pytest.fixture
def proxy(monkeypatch):
    """Any request of the server to another host would arrive here."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        yield listener


def test_a_temporary_server_needs_its_password_calls_nobody_and_leaves_no_files(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    server = ServerProcess(LOOPBACK, "user:word")
    try:
        server.wait_until_ready()
        assert list(tmp_path.glob("*/prefect.db"))
        with httpx.Client(base_url=server.api_url, auth=("user", "word"), trust_env=False, timeout=60) as api:
            assert api.post("/flows/", json={"name": "one"}).status_code == 201
            assert api.post("/flows/filter", auth=None).status_code == 401
            assert api.get("/collections/views/aggregate-worker-metadata", auth=None).status_code == 401
            assert "process" in api.get("/collections/views/aggregate-worker-metadata").json()["prefect"]
            assert api.get("/collections/views/aggregate-block-metadata").status_code == 404
    finally:
        server.stop()
    assert not list(tmp_path.iterdir())
    assert not select.select([proxy], [], [], 0)[0]


def test_the_migrated_database_is_kept_empty_for_the_next_server_and_replaced_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kept = tmp_path / "ragmeter" / f"prefect-{version('prefect')}-empty.db"
    kept.parent.mkdir()
    kept.write_bytes(b"damaged" * 1000)
    written = []
    for _ in range(2):
        server = ServerProcess(LOOPBACK, "user:word")
        try:
            server.wait_until_ready()
            with httpx.Client(base_url=server.api_url, auth=("user", "word"), trust_env=False, timeout=60) as api:
                assert api.post("/flows/", json={"name": "one"}).status_code == 201  # 200 if it were known
        finally:
            server.stop()
        written.append(kept.stat().st_mtime_ns)
    assert written[0] == written[1]
    assert list(kept.parent.iterdir()) == [kept]


def test_with_no_password_only_the_names_of_loopback_are_answered(proxy, tmp_path):
    server = ServerProcess(LOOPBACK, None, tmp_path / "prefect")
    try:
        server.wait_until_ready()
        with httpx.Client(base_url=server.api_url, trust_env=False, timeout=60) as api:
            codes = [api.get("/health", headers={"host": host}).status_code for host in ("localhost", "other.example")]
    finally:
        server.stop()
    assert codes == [200, 400]
    assert stat.S_IMODE((tmp_path / "prefect").stat().st_mode) == 0o700
    assert not select.select([proxy], [], [], 0)[0]


def test_a_server_that_cannot_start_says_why():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = ServerProcess(Address(*taken.getsockname()), "user:word")
        with pytest.raises(CannotMeasure, match=r"did not start: OSError: .*in use"):
            server.wait_until_ready()
    server.stop()
