"""Finds and runs the Python functions that a profile names, as `module:name` or `file.py:name`."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationInfo

from ragmeter.errors import InputError
from ragmeter.utils.settings import profile_folder
from ragmeter.utils.text import digest, printable, shorten


def locate_function(spec: str, info: ValidationInfo) -> str:
    """A validator that makes a file's path absolute. It imports nothing, so reading a profile runs no code."""
    source, _, name = spec.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"`{spec}` names no function. Write it as `file.py:name` or `module:name`")
    return f"{profile_folder(info) / Path(source).expanduser()}:{name}" if source.endswith(".py") else spec


def load_function(spec: str, key: str, redact: Callable[[str], str] = str) -> Callable[..., Any]:
    """`key` is the profile key that named it, for messages."""
    source, _, name = spec.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{key}: there is no file {source}. A relative path starts at the profile.")
    try:
        function: Callable[..., Any] = attrgetter(name)(_module(source))
    except (Exception, SystemExit) as error:
        cause = printable(shorten(redact(f"{type(error).__name__}: {error}")))
        raise InputError(
            f"{key}: cannot import `{name}` from {source} ({cause}). "
            "Fix the name, or install what is missing beside ragmeter."
        ) from None
    if not callable(function):
        raise InputError(f"{key}: `{name}` in {source} is not a function. Name one that is.")
    return function


def source_files(spec: str, function: Callable[..., Any]) -> list[Path]:
    """The file that `spec` names and, if its function is imported or wrapped, the one that defines that."""
    source = spec.rpartition(":")[0]
    modules = (_module(source), inspect.getmodule(function.func if isinstance(function, partial) else function))
    return [Path(file) for module in dict.fromkeys(modules) if (file := getattr(module, "__file__", None))]


def _module(source: str) -> ModuleType:
    return _import_file(Path(source)) if source.endswith(".py") else _import_module(source)


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    name = f"_ragmeter_user_{digest(str(path))}"  # its own name may be taken, as `app` or `tasks` often is
    if name not in sys.modules:
        _search(path.parent)
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search(folder: Path) -> None:
    """Last, so that no file of the user's hides a library that ragmeter has yet to import."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
