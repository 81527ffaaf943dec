import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from doubles.http import Reply, Server
from ragmeter.config.sections import IndexSettings
from ragmeter.drift.probes import probe_index

EXPECTED = {"a", "b", "c"}
REDISEARCH = Path("/usr/lib/redis/modules/redisearch.so")


def probe(**settings):
    return probe_index(IndexSettings(**settings), EXPECTED, {"index_version": "v2"})


def test_a_url_is_read_by_paths_for_the_version_under_test():
    with Server(lambda request: {"embedding_model": "small", "docs": [{"id": "a"}, {"id": 7}]}) as server:
        found = probe(url=server.url + "/{index_version}", paths={"document_ids": "docs[].id"})
    assert found.recorded() == {"embedding_model": "small", "document_count": 2, "missing_ids": ["b", "c"]}
    assert [(request.method, request.path) for request in server.requests] == [("GET", "/v2")]


@pytest.mark.parametrize(("reply", "words"), [(Reply("no", 503), "HTTP 503"), ("<html>", "not JSON"), ({}, "no embed")])
def test_a_probe_that_fails_gives_a_note_and_no_facts(reply, words):
    with Server(lambda request: reply) as server:
        found = probe(url=server.url)
    assert (found.recorded(), words in found.notes()[0]) == ({}, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", b"\xef\xbb\xbfa\r\nb \r\n\r\n"),
        ("ids.txt", "a\nb".encode("utf-16")),
        ("ids.csv", b"title;id\nA;a\nB;b"),
    ],
)
def test_a_file_of_ids(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert probe(ids_file=tmp_path / name).recorded() == {"document_count": 2, "missing_ids": ["c"]}


def test_a_missing_file_does_not_mean_missing_documents(tmp_path):
    assert probe(ids_file=tmp_path / "gone.txt").recorded() == {}


def test_a_password_in_the_url_is_refused():
    with pytest.raises(ValueError, match="redis_password_env"):
        IndexSettings(redis_url="redis://:word@localhost", redis_index="docs")


@pytest.fixture
def redisearch(tmp_path, monkeypatch):
    redis = pytest.importorskip("redis")
    if not (shutil.which("redis-server") and REDISEARCH.exists()):
        pytest.skip("needs Debian's redis-server and redis-redisearch")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"port": port, "bind": "127.0.0.1", "loadmodule": REDISEARCH, "requirepass": "sesame", "dir": tmp_path}
    arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
    monkeypatch.setenv("INDEX_PASSWORD", "sesame")
    with subprocess.Popen(["redis-server", *arguments, "--save", ""], stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout)
            with redis.Redis("127.0.0.1", port, password="sesame", protocol=2) as client:
                yield client, {"redis_url": f"redis://127.0.0.1:{port}", "redis_password_env": "INDEX_PASSWORD"}
        finally:
            server.kill()


def test_redisearch_is_asked_and_only_read(redisearch):
    client, access = redisearch
    client.execute_command("FT.CREATE", "docs-v2", "SCHEMA", "body", "TEXT")
    for document in "ab":
        client.execute_command("FT.ADD", "docs-v2", f"doc:{document}", 1.0, "FIELDS", "body", "Some text")
    writes = client.info("persistence")["rdb_changes_since_last_save"]
    found = probe(**access, redis_index="docs-{index_version}", redis_key_prefix="doc:")
    assert found.recorded() == {"document_count": 2, "missing_ids": ["c"]}
    assert probe(**access, redis_index="docs-v2").recorded() == {"document_count": 2}
    assert "Unknown Index name" in probe(**access, redis_index="other").notes()[0]
    assert client.info("persistence")["rdb_changes_since_last_save"] == writes
