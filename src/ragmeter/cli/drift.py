"""The drift command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ragmeter.cli.options import AsJson, OptionalProfileFile, Scale, Sheet, names, reading
from ragmeter.cli.output import print_json, say
from ragmeter.cli.summary import print_drift
from ragmeter.errors import InputError


def drift(
    profile: OptionalProfileFile = None,
    file: Annotated[Path | None, typer.Option(help="A table with one line of means for each run.")] = None,
    metric: Annotated[str | None, typer.Option(help="Watch only these metrics, with commas.")] = None,
    rule: Annotated[Literal["cusum", "sigma"] | None, typer.Option(help="By default cusum.")] = None,
    window: Annotated[
        int | None, typer.Option(min=1, help="The runs that make the recent level. By default 3.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Start a new baseline at the latest run.")] = False,
    accept_judge: Annotated[
        bool, typer.Option("--accept-judge", help="Accept that the judge has changed, and judge everything anew.")
    ] = False,
    scale: Scale = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Look for drift in a profile's monitored runs, or in a file. Exits 1 on an alarm."""
    from ragmeter.comparison.sides import named_metrics
    from ragmeter.config.profile import amend, load_profile
    from ragmeter.dataset.series import read_series
    from ragmeter.drift.detection import drift_in_file, drift_in_store
    from ragmeter.drift.history import accept_level
    from ragmeter.judge.canary import start_epoch
    from ragmeter.store.store import Store

    if not (profile or file):
        raise InputError("Say where the series is: --profile P for monitored runs, or --file F.")
    if file and (accept or accept_judge):
        raise InputError("Only a profile's series can accept a change. For a file, delete the earlier lines.")
    flags = {"metrics": names(metric), "rule": rule, "window": window}
    given = {key: value for key, value in flags.items() if value}
    settings, store = amend(load_profile(profile), drift=given, reading=reading(None, sheet)), Store()
    if accept:
        say(f"The new baseline begins at run {accept_level(store, settings.name)}.", stderr=True)
    if accept_judge:
        start_epoch(store.home, settings.judge)
        say("The judge counts as a new one: its cached replies are set aside, and baselines begin anew.", stderr=True)
    if file:
        series = read_series(file, settings.reading, scale=scale, named=named_metrics(settings))
        report = drift_in_file(series, settings)
    else:
        report = drift_in_store(store, settings)
    if as_json:
        print_json(report)
    else:
        print_drift(report)
    raise typer.Exit(report.exit_code)
