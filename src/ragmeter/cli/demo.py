"""The demo command."""

import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import AsJson
from ragmeter.cli.output import print_json, say, showing_progress, warn
from ragmeter.demo.faults import Fault
from ragmeter.errors import CannotMeasure, Exit, InputError
from ragmeter.judge.settings import DEFAULT_EMBEDDING_MODEL
from ragmeter.models.runs import Options
from ragmeter.utils.text import count

QUESTIONS = 30
_PORT = 8765


def demo(
    fault: Annotated[
        Fault | None, typer.Option(help="What to break. By default the index; with --serve, nothing.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Only serve the system, and print a profile for it.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"With --serve: the port, {_PORT} by default. 0 takes any.")
    ] = None,
    corpus: Annotated[Path | None, typer.Option(help="With --serve: your own table of id, title and text.")] = None,
    embedding_model: Annotated[
        str | None, typer.Option(help="With --serve: the model that builds the index, as a hub name or a folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate the bundled RAG system, healthy and then broken. It needs no key."""
    if serve:
        _serve(fault, _PORT if port is None else port, corpus, embedding_model or DEFAULT_EMBEDDING_MODEL, as_json)
        return
    for flag, value in {"--port": port, "--corpus": corpus, "--embedding-model": embedding_model}.items():
        if value is not None:
            raise InputError(f"{flag} is for serving. Add --serve, and evaluate with the profile that it prints.")
    _evaluate(fault or Fault.INDEX, as_json)


def _evaluate(fault: Fault, as_json: bool) -> None:
    from ragmeter.cli.demo_summary import print_demo
    from ragmeter.demo.index import Index
    from ragmeter.demo.python_reference import GOLDEN_SET, python_reference
    from ragmeter.demo.server import DemoServer, profile_text
    from ragmeter.demo.system import RagSystem
    from ragmeter.server.connection import warm_up
    from ragmeter.server.launch import launch
    from ragmeter.utils.files import home, write_whole

    profile = home() / "demo.toml"
    with DemoServer() as server:
        write_whole(profile, profile_text(server.base_url, GOLDEN_SET).encode())
        warm_up()
        say("1/3 Starting a RAG system on Python's language reference. Models download once.", stderr=True)
        with showing_progress():
            index = Index(python_reference(), DEFAULT_EMBEDDING_MODEL)
            server.system, faulty = RagSystem(index), RagSystem(index, fault)

        say(f"2/3 Asking it {QUESTIONS} questions, and judging the answers.", stderr=True)
        with showing_progress():
            healthy = launch(profile, Options(label="demo-healthy", sample=QUESTIONS))

        say(f"3/3 Breaking its {fault}, and asking again.", stderr=True)
        server.system = faulty
        with showing_progress():
            broken = launch(profile, Options(label=f"demo-{fault}", sample=QUESTIONS, baseline=healthy.run.run_id))

    for outcome in (healthy, broken):
        if outcome.exit_code is Exit.COULD_NOT_MEASURE:
            raise CannotMeasure(f"Too many rows failed. `ragmeter show {outcome.run.label}` gives the reasons.")
    assert broken.comparison is not None
    print_demo(fault, healthy.run, broken.run, broken.comparison, broken.report, as_json=as_json)
    for notice in (*healthy.notices, *broken.notices):
        warn(notice)


def _serve(fault: Fault | None, port: int, corpus: Path | None, embedding_model: str, as_json: bool) -> None:
    from ragmeter.dataset.corpus import read_corpus
    from ragmeter.demo.index import Index
    from ragmeter.demo.python_reference import GOLDEN_SET, python_reference
    from ragmeter.demo.server import MODEL, DemoServer, profile_text
    from ragmeter.demo.system import RagSystem

    documents = read_corpus(corpus, warn) if corpus else python_reference()
    with DemoServer(port) as server:
        with showing_progress():
            server.system = RagSystem(Index(documents, embedding_model), fault)
        profile = profile_text(server.base_url, None if corpus else GOLDEN_SET, embedding_model)
        with suppress(KeyboardInterrupt):
            if as_json:
                print_json({"base_url": server.base_url, "model": MODEL, "profile": profile})
            else:
                print(profile)  # unwrapped, to be saved as it is
            sys.stdout.flush()
            say(f"Serving {count(len(documents), 'document')} at {server.base_url} until Ctrl-C.", "bold", stderr=True)
            if fault:
                warn(f"Its {fault} is broken: {fault.description}.")
            dataset = " --dataset QUESTIONS" if corpus else ""
            say(f"Save the profile as demo.toml, and run `ragmeter run --profile demo.toml{dataset}`.", stderr=True)
            threading.Event().wait()
