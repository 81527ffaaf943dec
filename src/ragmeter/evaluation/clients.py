"""Opens the system and the judge for a plan, and finds out early what is not there."""

import socket
from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pydantic import JsonValue

from ragmeter.config.profile import Profile
from ragmeter.drift.probes import Probed, probe_index
from ragmeter.errors import CannotMeasure, missing_extra
from ragmeter.evaluation.plan import Plan
from ragmeter.judge.interface import Model
from ragmeter.sut.client import Sut, open_sut

CACHE_FILE = "judge-cache.sqlite"
_CONNECT_TIMEOUT = 10


def index_facts(plan: Plan, probed: dict[str, JsonValue] | None = None) -> dict[str, JsonValue]:
    """What the run was told outranks what a probe found, and that outranks the profile, which may be stale."""
    options = plan.options
    version = {"index_version": options.index_version} if options.index_version else {}
    return plan.profile.index.facts | (probed or {}) | options.index_facts | version


def ask_index(plan: Plan) -> Probed:
    expected = {document for case, _ in plan.questions for document in case.expected_ids}
    return probe_index(plan.profile.index, expected, index_facts(plan))


def open_system(plan: Plan) -> Sut | None:
    return open_sut(plan.profile.sut, index_facts(plan)) if plan.profile.sut else None


def needed_models(plan: Plan) -> set[Model]:
    return {model for metric in plan.metrics if metric.name not in plan.optional_metrics for model in metric.models}


def check_reachable(plan: Plan, sut: Sut | None) -> None:
    if sut:
        require_listening(sut.url, "the system under test", "sut.base_url")
    if "judge" in needed_models(plan):
        require_listening(getattr(plan.profile.judge, "base_url", None), "the judge", "judge.base_url")
    if "embeddings" in needed_models(plan):
        require_listening(plan.profile.embeddings.base_url, "the embeddings", "embeddings.base_url")


def require_listening(url: str | None, service: str, setting: str) -> None:
    """Only opens a connection, which costs nothing. Behind a proxy that would prove nothing, so it is left out."""
    parts = urlsplit(url or "")
    if not parts.hostname or ({parts.scheme, "all"} & getproxies().keys() and not proxy_bypass(parts.hostname)):
        return
    try:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        socket.create_connection((parts.hostname, port), _CONNECT_TIMEOUT).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        raise CannotMeasure(f"Cannot reach {service} at {place}: {cause}. Start it, or fix {setting}.") from None


def require_cluster(profile: Profile) -> None:
    if profile.runner != "dask":
        return
    if not find_spec("prefect_dask"):
        raise missing_extra("dask", '`runner = "dask"`')
    require_listening(profile.scheduler, "the Dask scheduler", "`scheduler`")
