"""The report command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ragmeter.cli.options import AsJson, RunName
from ragmeter.cli.output import print_json, say
from ragmeter.errors import InputError


def report(
    name: RunName,
    out: Annotated[Path, typer.Option(help="The .html file to write.")],
    baseline: Annotated[
        str | None, typer.Option(help="A run or a result file to compare with. By default the run's last comparison.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's report: one HTML file that opens offline."""
    # The suffix also keeps a slip of the hand from replacing a golden set or a profile.
    if out.suffix.lower() not in (".html", ".htm") or (out.exists() and not out.is_file()):
        raise InputError(f"{out} cannot take the report. Name a file that ends in .html.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {out}: {folder} is no folder that you may write in. Choose another place.")
    from ragmeter.report.dossier import read_dossier
    from ragmeter.report.findings import statements
    from ragmeter.report.page import write_report
    from ragmeter.store.runs import find_run
    from ragmeter.store.store import Store

    store = Store()
    with store.reading() as db:
        run = find_run(db, name)
    dossier = read_dossier(store, run, baseline)
    write_report(store, dossier, out.resolve())
    if as_json:
        print_json({"run_id": run.run_id, "out": str(out)})
    else:
        verdict = statements(dossier)[0]
        say(f"{verdict.headline} {verdict.detail}")
        say(f"The report is in {out}.")
