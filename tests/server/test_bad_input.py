"""What `serve` and `trigger` refuse, before anything starts or listens."""

import socket

import pytest

from doubles.shop import Shop, golden
from prefect_servers import free_port
from ragmeter.automation.readiness import check_profiles
from ragmeter.server import process


@pytest.fixture
def profile(write_profile):
    with Shop() as shop:
        yield lambda **given: write_profile(golden(2), shop, **given)


@pytest.fixture
def nothing_starts(monkeypatch, home):
    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    monkeypatch.delenv("PREFECT_SERVER_API_AUTH_STRING", raising=False)
    yield
    assert not home.exists()


@pytest.mark.usefixtures("nothing_starts")
@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"more": '[schedule]\ncron = "nightly"'}, "Give minute, hour"),
        ({"more": '[schedule]\ntimezone = "Berlin"'}, "not a time zone"),
        ({"more": "[notify]"}, "nobody would be told"),
        ({"more": '[notify]\nblock = "team"'}, "slack-webhook/"),
        ({"more": '[notify]\nwebhook_env = "NO_SUCH_HOOK"'}, "NO_SUCH_HOOK is not set"),
        ({"more": 'api_key_env = "NO_SUCH_KEY"'}, "NO_SUCH_KEY is not set"),
        ({"more": '[langfuse]\nbase_url = "http://127.0.0.1:3000"'}, "LANGFUSE_PUBLIC_KEY is not set"),
        ({"more": '[gate]\nmetric = "noise_sensitivity"'}, "does not score"),
        ({"top": 'name = "a/b"'}, "Change `name`"),
        ({"top": 'name = "good"'}, "both named `good`"),
    ],
)
def test_one_bad_profile_keeps_all_from_being_served(ragmeter, profile, given, said):
    ran = ragmeter("serve", "--profile", profile(name="good"), "--profile", profile(**given), "--port", 0)
    assert (ran.code, said in ran.err) == (2, True), ran.err


@pytest.mark.usefixtures("nothing_starts")
def test_a_busy_port_is_refused(ragmeter, profile):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = ragmeter("serve", "--profile", profile(), "--port", taken.getsockname()[1])
    assert (ran.code, "in use. Choose another --port" in ran.err) == (2, True)


@pytest.mark.usefixtures("nothing_starts")
@pytest.mark.parametrize("auth", ["", " ", "admin", "admin:"])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "localhost.example"])
def test_listening_beyond_loopback_needs_a_password(ragmeter, profile, monkeypatch, host, auth):
    monkeypatch.setattr(process, "listen", lambda where: pytest.fail(f"it would listen on {where}"))
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", auth)
    ran = ragmeter("serve", "--profile", profile(), "--host", host)
    assert (ran.code, "Set PREFECT_SERVER_API_AUTH_STRING" in ran.err) == (2, True)


def test_with_a_password_any_host_is_allowed(monkeypatch):
    monkeypatch.setattr(process, "listen", lambda _: socket.create_server(("127.0.0.1", 0)))
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "admin:word")
    assert process.check_address("0.0.0.0", 0).url.startswith("http://127.0.0.1:")


def test_a_placeholder_that_only_events_fill_is_served_with_a_warning(profile):
    path = profile()
    path.write_text(path.read_text().replace('model = "bot"', 'model = "bot-{index_version}"'))
    assert "`index_version` in [index.facts]" in check_profiles([path])[0].warning
    path.write_text(path.read_text() + '[index.facts]\nindex_version = "live"')
    assert check_profiles([path])[0].warning is None


def test_trigger_with_no_server_says_what_to_do(ragmeter, profile, monkeypatch):
    ran = ragmeter("trigger", "--profile", profile(), "--index-version", "v2")
    assert (ran.code, "Start `ragmeter serve`, or set PREFECT_API_URL" in ran.err) == (4, True)
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    ran = ragmeter("trigger", "--profile", profile(), "--index-version", "v2")
    assert (ran.code, "fix PREFECT_API_URL" in ran.err) == (4, True)


@pytest.mark.parametrize(
    "more", [("--fact", "size"), ("--fact", "version=3"), ("--timeout", 5), ("--index-version", "")]
)
def test_trigger_refuses_bad_arguments(ragmeter, profile, more):
    assert ragmeter("trigger", "--profile", profile(), "--index-version", "v2", *more).code == 2
