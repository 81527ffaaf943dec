"""Works out what a run will ask and score, and refuses bad input before anything starts."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ragmeter.dataset.cases import Dataset, load_dataset
from ragmeter.errors import InputError
from ragmeter.metrics.abstention import ABSTENTION
from ragmeter.metrics.catalog import DEFAULT_METRICS, built_in
from ragmeter.metrics.custom import custom_metric
from ragmeter.metrics.metric import Metric
from ragmeter.metrics.overall import OVERALL
from ragmeter.metrics.rephrase_fidelity import REPHRASE_FIDELITY
from ragmeter.profile import Profile
from ragmeter.records import Case
from ragmeter.run.records import Options
from ragmeter.text import digest, suggestion


@dataclass(frozen=True)
class Plan:
    profile: Profile
    options: Options
    dataset: Dataset
    questions: tuple[tuple[Case, int], ...]  # a case and its repeat for each row
    metrics: tuple[Metric, ...]
    # Computed unasked, and dropped from a run in which they never apply.
    optional_metrics: frozenset[str]


def plan_run(profile: Profile, options: Options, dataset: Dataset | None = None) -> Plan:
    if dataset is None:
        path = Path(options.dataset) if options.dataset else profile.dataset
        if path is None:
            raise InputError(f"The profile `{profile.name}` names no golden set. Add `dataset`, or pass --dataset.")
        dataset = load_dataset(path, profile.reading)
    cases = _select(dataset, options)
    if profile.sut is None and (unanswered := [case for case in cases if case.recorded is None]):
        raise InputError(
            f"{dataset.name}: there is no recorded answer to `{unanswered[0].user_input}`, and no system to ask. "
            "Add a `response` column, or use `ragmeter run` with a profile that has a [sut] section."
        )
    seen: Counter[str] = Counter()
    questions = []
    for case in cases * (profile.repeats if profile.sut else 1):
        questions.append((case.model_copy(update={"recorded": None}) if profile.sut else case, seen[case.id]))
        seen[case.id] += 1
    asked = _metrics_asked_for(profile, options, cases)
    optional = [] if REPHRASE_FIDELITY.name in asked else [REPHRASE_FIDELITY.name]
    metrics = tuple(built_in(name) or custom_metric(name, profile.custom[name]) for name in asked + optional)
    return Plan(profile, options, dataset, tuple(questions), metrics, frozenset(optional))


def _select(dataset: Dataset, options: Options) -> list[Case]:
    known = {case.category for case in dataset.cases if case.category}
    for category in options.categories:
        if category not in known:
            cure = suggestion(category, known) if known else "Add a `category` column."
            raise InputError(f"{dataset.name} has no category `{category}`. {cure}")
    cases = [case for case in dataset.cases if not options.categories or case.category in options.categories]
    if options.sample is None:
        return cases
    if options.sample < 1:
        raise InputError(f"A sample of {options.sample} questions measures nothing. Ask for at least 1.")
    # Drawn by hash, so that two runs draw the same questions and pair, even after the set has grown.
    drawn = set(sorted({case.id for case in cases}, key=digest)[: options.sample])
    return [case for case in cases if case.id in drawn]


def _metrics_asked_for(profile: Profile, options: Options, cases: list[Case]) -> list[str]:
    names = list(options.metrics or (*profile.metrics, *profile.custom))
    with_threshold = dict.fromkeys(name for case in cases for name in case.thresholds)
    if problem := profile.unknown_metric([*names, *with_threshold]):
        raise InputError(problem)
    if not options.metrics:
        names += [*profile.thresholds, *with_threshold]
    parts = profile.scoring.weights.parts()
    if OVERALL in names and not parts.keys() & names:
        names += [name for name in DEFAULT_METRICS if name in parts]
    # Abstention is the overall score of an unanswerable question.
    if parts.keys() & names and not all(case.answerable for case in cases):
        names.append(ABSTENTION.name)
    return [name for name in dict.fromkeys(names) if name != OVERALL]
