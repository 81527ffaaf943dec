"""A user's folder, and the system and judge that its profiles name. A release fills it, and later ones use it."""

import errno
import json
import shlex
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from doubles.judge import JudgeServer
from doubles.shop import Shop
from doubles.sut import SutServer

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/project.zip"))
ROWS = 12
NIGHTS = 15  # drift is tested from the 15th run
ANSWERED = 5  # by the unfinished run, before it was killed
ENVIRONMENT = {
    "SHOP_KEY": "no-secret",
    "SHOP_HOOK": "http://127.0.0.1:28418/hook",
    "LANGFUSE_PUBLIC_KEY": "pk-none",
    "LANGFUSE_SECRET_KEY": "sk-none",
}

# A judge's address is part of its cache keys and of what makes runs comparable, and a resumed run must keep its
# system's. So the ports are fixed. They are below the range from which operating systems hand out free ones.
_JUDGE_PORT, _SUT_PORT = 28417, 28418


@dataclass
class Project:
    folder: Path
    command: object  # called as the `ragmeter` fixture is
    judge: JudgeServer
    sut: SutServer
    shop: Shop  # holds the faults of `sut`

    def run(self, line):
        return self.command(*shlex.split(line), "--json")

    def sql(self, query):
        return self.command("sql", query, "--json").json["rows"]

    def flow(self, name, api_url, profile="bot.toml", **parameters):
        """The state in which a deployed flow ends."""
        from ragmeter.flows import deployed

        paths = {"profile": str(self.folder / profile), "home": str(self.folder / "home")}
        with temporary_settings({PREFECT_API_URL: api_url}):
            return getattr(deployed, name)(**paths, **parameters, return_state=True)


@contextmanager
def open_project(folder, command):
    with ExitStack() as stack:
        judge = stack.enter_context(_when_free(lambda: JudgeServer(port=_JUDGE_PORT)))
        shop = stack.enter_context(Shop())
        sut = stack.enter_context(_when_free(lambda: SutServer(shop.answers, port=_SUT_PORT)))
        shop.misses = (1,)
        yield Project(folder, command, judge, sut, shop)


def _when_free(start, seconds=600):
    """Only one process can listen on a port, so tests that run side by side take turns."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return start()
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                error.add_note(f"These tests need the ports {_JUDGE_PORT} and {_SUT_PORT} of 127.0.0.1.")
                raise
            time.sleep(0.05)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def differences(now, then, ignore=("notes",), path=""):
    """Where `now` lacks or has changed a part of `then`. A later release may add fields, and reword its notes."""
    if isinstance(then, dict) and isinstance(now, dict):
        found = []
        for key in sorted(then.keys() - set(ignore)):
            at = f"{path}.{key}"
            found += differences(now[key], then[key], ignore, at) if key in now else [f"{at} is gone"]
        return found
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        pairs = enumerate(zip(now, then, strict=True))
        return [line for place, pair in pairs for line in differences(*pair, ignore, f"{path}[{place}]")]
    same = now == (pytest.approx(then) if isinstance(then, float) else then)
    return [] if same else [f"{path} was {then!r}, and is {now!r}"]
