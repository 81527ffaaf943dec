"""`ragmeter calibrate`: measures the judge against labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragmeter.cli.options import AsJson, ByModel, Columns, Metrics, Sheet, names, reading
from ragmeter.cli.output import print_json, say, showing_progress
from ragmeter.cli.summary import print_blocks

if TYPE_CHECKING:
    from ragmeter.models.calibration import CalibrationReport


def calibrate(
    source: Annotated[str, typer.Argument(metavar="FILE|RUN", help="Recorded answers with labels, or a labelled run.")],
    profile: Annotated[
        list[Path] | None, typer.Option(help="The judge's profile. Give two to set them side by side.")
    ] = None,
    metrics: Metrics = None,
    noise: Annotated[
        bool, typer.Option("--noise", help="Also judge again past the cache, and count flips. Needs no labels.")
    ] = False,
    by_model: ByModel = False,
    column: Columns = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Measure the judge against labels. Exits 0 if it clears 80% agreement, 1 if it misses, 3 if more are needed."""
    from ragmeter.calibration.labels import load_labelled_set
    from ragmeter.config.profile import Profile, amend, load_profile
    from ragmeter.evaluation.calibrate import calibrate_judges
    from ragmeter.store.store import Store

    store, profiles = Store(), [load_profile(path) for path in profile or ()]
    settings = amend(profiles[0] if profiles else Profile(), reading=reading(column, sheet))
    data = load_labelled_set(source, store, settings.reading, by_model=by_model)
    with showing_progress():
        report = calibrate_judges(data, profiles, store, metrics=names(metrics), noise=noise)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    raise typer.Exit(report.exit_code)


def _print_report(report: "CalibrationReport") -> None:
    from ragmeter.calibration import wording

    for judge in report.judges:
        for title, blocks in wording.sections(judge):
            print_blocks(title, "bold", blocks)
            say()
        for note in judge.notes:
            say(f"Note: {note}\n", "yellow")
    colour = {"clears": "green", "misses": "red", None: ""}.get(report.standing, "yellow")
    print_blocks(wording.headline(report), f"bold {colour}", wording.summary_blocks(report))
