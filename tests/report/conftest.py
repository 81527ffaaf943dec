import html
import json
import re

import pytest

from doubles.shop import Shop


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


class Report:
    def __init__(self, path):
        self.path = path
        self.html = path.read_text(encoding="utf-8")
        self.verdict = html.unescape(re.search("<h1>(.*?)</h1>", self.html)[1])
        batches = re.findall('class="rows-json">(.*?)</script>', self.html)
        self.rows = {row["id"]: row for batch in batches for row in json.loads(batch)}

    def section(self, name):
        """Its text, or None if the page has no such section."""
        found = re.search(f'<section id="{name}".*?</section>', self.html, re.DOTALL)
        return found and " ".join(html.unescape(re.sub("<[^>]+>", " ", found.group())).split())


@pytest.fixture
def report(ragmeter, tmp_path):
    def write(run="latest", *more):
        ran = ragmeter("report", run, "--out", tmp_path / "report.html", "--json", *more)
        assert (ran.code, ran.err) == (0, "")
        return Report(tmp_path / "report.html")

    return write
