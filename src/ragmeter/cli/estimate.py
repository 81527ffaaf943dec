"""Prints what `run --dry-run` found."""

from pathlib import Path

from ragmeter.cli.output import print_json, print_table, say
from ragmeter.evaluation.estimate import Estimate, estimate_run
from ragmeter.evaluation.resume import plan_from_profile
from ragmeter.models.runs import Options, Usage
from ragmeter.store.store import Store
from ragmeter.utils.text import count


def print_estimate(profile: Path, options: Options, *, resume: bool, as_json: bool) -> None:
    store = Store()
    plan, resumed = plan_from_profile(profile, options, store, resume=resume, dry_run=True)
    estimate = estimate_run(plan, store, resumed)
    if as_json:
        print_json(estimate)
        return
    say(f"An estimate for {count(estimate.rows, 'row')}. Nothing was sent.", "bold")
    say(f"The system would get {count(estimate.sut_requests, 'request')}.")
    lines: list[tuple[str, str, Usage | Estimate]] = [
        *((part.primitive, part.model, part) for part in estimate.usage),
        ("total", "", estimate),
    ]
    cells = (
        [
            primitive,
            model,
            *("" if number is None else f"{number:,}" for number in (of.calls, of.prompt_tokens, of.completion_tokens)),
            "" if of.cost is None else f"{of.cost:.4f}",
        ]
        for primitive, model, of in lines
    )
    print_table(("Primitive", "Model", "Calls", "Tokens in", "Tokens out", "Cost"), cells, numeric=range(2, 6))
    for note in estimate.notes:
        say(f"Note: {note}", "yellow")
