"""Writes profile.md and commands.md from the code: `make docs`. A test checks that they are current."""

import json
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from ragmeter.cli.main import app
from ragmeter.config.profile import Profile

GENERATED = "<!-- Written by `make docs`. Change the code's descriptions, not this file. -->"

PROFILE = f"""# The profile

{GENERATED}

A profile is a TOML file, and `ragmeter init` writes one. Relative paths start at it. An unknown key is an error that
suggests the nearest one. Secrets are never written in it: keys that end in `_env` name environment variables.
"""

COMMANDS = f"""# Commands

{GENERATED}

With `--json`, a command writes only JSON to stdout. Progress and errors go to stderr. A later release may add fields to
the JSON, and removes none. RUN is a run's id, the start of one, a label, `latest` or `baseline`.

| Exit code | Meaning |
|---|---|
| 0 | Fine, or ship |
| 1 | Quality failed: shelve, a drift alarm, a missed threshold, or problems in the golden set |
| 2 | Bad usage or input |
| 3 | Inconclusive |
| 4 | Could not measure: a service is down, or coverage is under the floor |
| 130 | Ended with Ctrl-C |

| Environment variable | Meaning |
|---|---|
| `RAGMETER_HOME` | Where results are kept. By default `.ragmeter` in the working directory |
| `PREFECT_API_URL` | The Prefect server that flows report to. Without it, a command starts a temporary one |
"""


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for part in typing.get_args(annotation) for section in sections_in(part)]


def choices_in(annotation):
    return "|".join(typing.get_args(annotation)) if typing.get_origin(annotation) is typing.Literal else ""


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "", (), {}) else f"`{json.dumps(value, default=str)}`"


def section(model, name="", note=""):
    keys, below = [], []
    for key, field in model.model_fields.items():
        if not (inner := sections_in(field.annotation)):
            assert field.description, f"{name}.{key} has no description"
            keys.append([f"`{key}`", default_of(field) if name or key != "name" else "", field.description])
        path = f"{name}.{key}".lstrip(".") + (".NAME" if typing.get_origin(field.annotation) is dict else "")
        for one in inner:
            kind = f'With `kind = "{one.model_fields["kind"].default}"`.' if len(inner) > 1 else field.description
            below.append(section(one, path, kind))
    heading = f"## `[{name}]`" if name else "## Top-level keys"
    text = "\n".join([f"\n{heading}\n", *([f"{note}\n"] if note else []), table(["Key", "Default", "Meaning"], keys)])
    return text + "".join(below)


def command(name, found):
    rows = []
    for parameter in found.params:
        is_flag = getattr(parameter, "is_flag", False)
        if parameter.param_type_name == "argument":
            spelled = parameter.metavar or parameter.name.upper()
        else:
            value = parameter.metavar or choices_in(parameter.type_descriptor.annotation) or parameter.name.upper()
            spelled = parameter.opts[0] if is_flag else f"{parameter.opts[0]} {value}"
        default = (
            "required"
            if parameter.required
            else ""
            if is_flag or parameter.default is None
            else f"`{parameter.default}`"
        )
        if spelled != "--json" and not getattr(parameter, "hidden", False):
            rows.append([f"`{spelled}`", default, parameter.help or ""])
    return f"\n## `{name}`\n\n{found.help}\n" + (f"\n{table(['Argument', 'Default', 'Meaning'], rows)}" if rows else "")


def pages():
    commands = typer.main.get_command(app).commands
    return {
        "profile.md": PROFILE + section(Profile),
        "commands.md": COMMANDS + "".join(command(name, found) for name, found in commands.items()),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
