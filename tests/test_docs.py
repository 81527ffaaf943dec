"""The manual's examples are run or, where they need the reader's own services, checked."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from ragmeter.cli.main import app
from ragmeter.config.profile import Profile, profile_from

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language, pages=PAGES):
    return [
        pytest.param(found[1], id=f"{page.stem}-{number}")
        for page in pages
        for number, found in enumerate(re.finditer(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


def test_the_reference_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/reference.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"


@pytest.mark.parametrize("text", examples("toml"))
def test_every_profile_is_valid(text, tmp_path):
    given = tomllib.loads(text)
    if "sut" in given and not given["sut"].keys() & {"base_url", "function"}:  # a part of a section
        given["sut"]["base_url"] = "http://localhost:8000/v1"
    assert isinstance(profile_from(given, "example", tmp_path), Profile)


@pytest.mark.parametrize("text", examples("sh"))
def test_every_command_line_is_understood(text):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^\s*ragmeter ([^>|&;\n]*)", text.replace("\\\n", " "), re.M):
        name, *arguments = shlex.split(line, comments=True)
        assert commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("query", examples("sql"))
def test_every_query_runs(ragmeter, query):
    assert ragmeter("sql", query).code == 0


@pytest.mark.parametrize("code", examples("python", [ROOT / "docs/python.md", ROOT / "docs/test-suites.md"]))
def test_the_python_examples_hold_with_the_embedded_judge(code):
    names = {}
    exec(code, names)
    for name, test in names.items():
        if name.startswith("test_"):
            test()


def test_every_view_is_documented_with_its_columns(ragmeter):
    query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'main'"
    lines = [line for page in PAGES for line in page.read_text().splitlines()]
    columns = [tuple(row.values()) for row in ragmeter("sql", query, "--json").json["rows"]]
    assert len(columns) > 50
    assert not [
        (view, column)
        for view, column in columns
        if not any(f"`{view}`" in line and (f"`{column}`" in line or "The same" in line) for line in lines)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
