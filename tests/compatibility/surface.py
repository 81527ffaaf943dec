"""Describes what users' scripts rely on. The same functions describe a release and the present code."""

import inspect
import json
import os
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager

import httpx
import typer
from compatibility.project import ROWS

import ragmeter
from doubles.judge import sentences

# Each is run with --json in a fresh copy of the project. The system is worse for those under `WORSE`.
LINES = (
    "init new",
    "check --profile bot.toml",
    "generate documents --out drafted.jsonl --profile bot.toml --count 1 --kinds simple",
    "run --profile bot.toml --dry-run",
    "score answers.jsonl --profile bot.toml --threshold faithfulness=1",
    "compare base spooled",
    "compare baseline.jsonl base --policy no-regression",
    "baseline spooled",
    "drift --profile bot.toml",
    "label base --by-model --out sheet.csv",
    "label base --by-model --read labels.csv",
    "calibrate base --profile bot.toml --noise",
    "runs",
    "show base",
    "show base --row q1",
    "show no-such-run",
    "report base --out report.html",
    "export base --out rows.csv",
    "import baseline.csv --label imported",
    "sql 'SELECT 1 AS one'",
    "sync --profile traced.toml --run base",
)
WORSE = ("run --profile bot.toml --monitor", "gate --profile bot.toml")


def commands():
    from ragmeter.cli.main import app

    group = typer.main.get_command(app)
    return {name: _parameters(command) for name, command in {"ragmeter": group, **group.commands}.items()}


def _parameters(command):
    # An argument is known by its place, since users never type its name.
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    named = {f"argument {place}": one for place, one in enumerate(arguments, 1)}
    named |= {flag: one for one in command.params if one not in arguments for flag in one.opts}
    return {
        name: {
            "required": one.required,
            "default": None if one.required or one.default is None else str(one.default),
            "values": 0 if getattr(one, "is_flag", False) else one.nargs,
            "repeatable": one.multiple,
        }
        for name, one in named.items()
    }


def output(project, line):
    """A command line's exit code and the fields of its JSON."""
    project.judge.fault = _drafting
    if line in WORSE:
        project.shop.misses = range(ROWS)
    ran = project.run(line)
    return {"exit_code": ran.code, "fields": fields(ran.json) if ran.out else {}}


def _drafting(asked):
    if "passages" in asked.message:
        return {"question": "What does item 0 cost?", "reference": sentences(asked.message["passages"][0]["text"])[0]}
    return None


def fields(value, path=""):
    """The type at each path. A null has none. A run's copy of its profile is left to `profile_defaults`."""
    if isinstance(value, dict) and not path.endswith("provenance.profile"):
        parts = [fields(inner, f"{path}.{key}".lstrip(".")) for key, inner in value.items()]
    elif isinstance(value, list):
        parts = [fields(inner, f"{path}[]") for inner in value]
    else:
        parts = []
    found = {}
    for part in parts:
        found |= {at: kind or found.get(at) for at, kind in part.items()}
    kinds = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
    return found or {path: kinds.get(type(value))}


def profile_keys(project):
    """By profile, the keys that it sets."""

    def keys(table, prefix=""):
        for key, value in table.items():
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]

    names = ("every-key.toml", "every-other-key.toml", "preset.toml")
    return {name: list(keys(tomllib.loads((project.folder / name).read_text()))) for name in names}


def profile_defaults(project):
    """A profile that sets little, as a new run records it."""
    assert project.run("run --profile bot.toml --sample 1 --label defaults").code == 0
    return project.run("show defaults").json["provenance"]["profile"] | {"dataset": None}


def views(project):
    found = {}
    for row in project.sql(
        "SELECT table_name, column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = 'main' ORDER BY table_name, ordinal_position"
    ):
        found.setdefault(row["table_name"], {})[row["column_name"]] = row["data_type"]
    return found


def view_rows(project, view, columns):
    rows = project.sql(f"SELECT {', '.join(map(json.dumps, columns))} FROM {view} ORDER BY ALL")
    # Parsed, so that a field may be added there too.
    return [
        {name: json.loads(cell) if cell and columns[name] == "JSON" else cell for name, cell in row.items()}
        for row in rows
    ]


def python_names():
    def describe(found):
        if inspect.isfunction(found):
            return {"parameters": _signature(found)}
        return {"bases": {base.__name__: True for base in found.__mro__[1:-1]}}

    return {name: describe(getattr(ragmeter, name)) for name in ragmeter.__all__}


def _signature(function):
    return {
        name: {
            "place": None if one.kind is one.KEYWORD_ONLY else place,
            "required": one.default is one.empty,
            "default": None if one.default is one.empty else repr(one.default),
        }
        for place, (name, one) in enumerate(inspect.signature(function).parameters.items())
    }


def result_attributes(project):
    """Those that docs/python.md names, and any others of `Result` itself."""
    result = ragmeter.score(project.folder / "answers.jsonl", profile=project.folder / "bot.toml")
    metric, row = result.metrics["faithfulness"], result.rows[0]

    def has(found, names):
        return {name: True for name in names.split() if hasattr(found, name)}

    return {
        "Result": {name: True for name in dir(result) if not name.startswith("_")},
        "metric": has(metric, "mean ci scored not_applicable failed"),
        "row": has(row, "id user_input response diagnosis scores"),
        "score": has(row.scores["faithfulness"], "status value reason"),
        "record": dict.fromkeys(result.records()[0], True),
    }


def flows():
    from ragmeter.flows import deployed

    found = {name: getattr(deployed, name) for name in ("monitor", "manual", "comparison", "index_rebuild")}
    return {name: {"name": flow.name, "parameters": _signature(flow.fn)} for name, flow in found.items()}


def _pass_every_claim(asked):
    if asked.primitive != "support":
        return None
    first = asked.message["sources"][0]["id"]
    return {"verdicts": [one | {"verdict": "supported", "sources": [first]} for one in asked.right["verdicts"]]}


# By what happens: the flow, its parameters, and the questions that the system misses.
FLOW_RUNS = {
    "nothing to report": ("manual", {"sample_size": 1}, ()),
    "a missed threshold": ("manual", {"profile": "strict.toml", "sample_size": 1}, range(ROWS)),
    "an unknown metric": ("manual", {"metrics": ["no_such_metric"]}, ()),
    "too small a loss to decide": ("manual", {"baseline": "baseline"}, (1, 2, 3)),
    "a first rebuild": ("index_rebuild", {"profile": "released.toml"}, ()),
    "a good rebuild": ("index_rebuild", {"payload": '{"version": "v2"}'}, (1,)),
    "a bad rebuild": ("index_rebuild", {"payload": '{"version": "v2"}'}, range(ROWS)),
    "a worse night": ("monitor", {}, range(ROWS)),
    "another judge": ("monitor", {}, (1,)),
    "a system that fails": ("manual", {"sample_size": 1}, ()),
}


def state(project, api_url, event):
    flow, parameters, project.shop.misses = FLOW_RUNS[event]
    if event == "another judge":
        project.judge.fault = _pass_every_claim
    if event == "a system that fails":
        project.shop.errors = range(ROWS)
    ended = project.flow(flow, api_url, **parameters)
    return {"name": ended.name, "type": ended.type.value}


def served(project, api_url):
    """The deployments that `serve` makes, and the JSON of `trigger`."""
    with httpx.Client(base_url=api_url, timeout=60) as api:

        def deployments():
            return api.post("/deployments/filter", json={"deployments": {"name": {"any_": ["released"]}}}).json()

        def full_name(deployment):
            return api.get(f"/flows/{deployment['flow_id']}").json()["name"] + "/" + deployment["name"]

        try:
            # It is ended first, so that nothing takes up the run that `trigger` asks for.
            with _serving(project):
                made = {full_name(one): one for one in deployments()}
            return {
                "deployments": {name: {"entrypoint": made[name]["entrypoint"]} for name in sorted(made)},
                "trigger": output(project, "trigger --profile released.toml --index-version v2"),
            }
        finally:
            for one in deployments():
                api.delete(f"/deployments/{one['id']}")


@contextmanager
def _serving(project):
    log = project.folder / "serve.log"
    command = [sys.executable, "-P", "-m", "ragmeter.cli", "serve", "--profile", "released.toml"]
    with log.open("w") as file:
        process = subprocess.Popen(command, env=os.environ | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 240
        while "ragmeter-index-rebuild/released" not in log.read_text():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()
