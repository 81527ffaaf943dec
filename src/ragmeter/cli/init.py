"""The command that starts a project: init."""

import json
import re
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import AsJson
from ragmeter.cli.output import print_json, say
from ragmeter.errors import InputError
from ragmeter.sut.settings import preset_names, read_preset

_PROFILE, _GOLDEN_SET = "ragmeter.toml", "golden.csv"
_SUT_COMMENTS = re.compile(r"^# The system under test\..*?(?=^# The judge\.)", re.MULTILINE | re.DOTALL)


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path(),
    preset: Annotated[str | None, typer.Option(help=f"A known RAG server: {', '.join(preset_names())}.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented profile and a sample golden set. Nothing is overwritten."""
    text = _shipped(_PROFILE)
    if preset is not None:
        text = _SUT_COMMENTS.sub(lambda _: _sut_section(preset), text)
    profile, golden_set = folder / _PROFILE, folder / _GOLDEN_SET
    if not _create(profile, text):
        raise InputError(f"{profile} is already there, and was left as it is. Edit it, or name another folder.")
    is_sample = _create(golden_set, _shipped(_GOLDEN_SET))
    if as_json:
        written = [profile, golden_set] if is_sample else [profile]
        print_json({"profile": str(profile), "dataset": str(golden_set), "written": [str(path) for path in written]})
        return
    say(f"Wrote {profile}.")
    if is_sample:
        say(f"Wrote {golden_set}: model-written sample questions, with recorded answers of which some are wrong.")
    else:
        say(f"Kept your {golden_set}.")
    option = f"--profile {shlex.quote(str(profile))}"
    steps = [
        is_sample and not preset and f"See a first result, on the sample: ragmeter run {option}",
        f"{'Complete' if preset else 'Uncomment and fill in'} [sut] in {profile}.",
        is_sample and f"Put your own questions in {golden_set}. Only the column user_input is required.",
        f"Try the set-up: ragmeter check {option}",
        f"Evaluate your system: ragmeter run {option}",
    ]
    say("\nNext:")
    for number, step in enumerate(filter(None, steps), 1):
        say(f"  {number}. {step}")


def _shipped(name: str) -> str:
    return files("ragmeter.profiles").joinpath(name).read_text(encoding="utf-8")


def _create(path: Path, text: str) -> bool:
    """False if the file is already there."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name a folder that you can write to.") from None
    return True


def _sut_section(preset: str) -> str:
    try:
        example = read_preset(preset)["example"]
    except ValueError as error:
        raise InputError(f"--preset: {error}") from None
    keys = "".join(f"{key} = {_toml(value)}\n" for key, value in ({"preset": preset} | example).items())
    comment = "# The system under test. Check the address, and replace whatever starts with YOUR. See docs/connect.md."
    return f"{comment}\n[sut]\n{keys}\n"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)
