"""Works out what a run will ask and score, and refuses bad input before anything starts."""

import subprocess
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version

from pydantic import JsonValue

from ragmeter.config.profile import Profile
from ragmeter.dataset.cases import Dataset, load_dataset
from ragmeter.errors import InputError
from ragmeter.metrics.abstention import ABSTENTION
from ragmeter.metrics.catalog import DEFAULT_METRICS, built_in
from ragmeter.metrics.context_precision import CONTEXT_PRECISION
from ragmeter.metrics.custom import custom_metric
from ragmeter.metrics.metric import Metric
from ragmeter.metrics.overall import OVERALL, OVERALL_VERSION
from ragmeter.metrics.rephrase_fidelity import REPHRASE_FIDELITY
from ragmeter.models.rows import Answer, Case
from ragmeter.models.runs import MetricVersion, Options, Provenance
from ragmeter.tracing.datasets import golden_source
from ragmeter.utils.text import digest, suggestion

_RETRIEVAL = {"retrieved_contexts", "retrieved_ids", "rephrased_query"}


@dataclass(frozen=True)
class Plan:
    profile: Profile
    options: Options
    dataset: Dataset
    questions: tuple[tuple[Case, int], ...]  # a case and its repeat for each row
    metrics: tuple[Metric, ...]
    # Computed unasked, and dropped from a run in which they never apply.
    optional_metrics: frozenset[str]
    retrieval_only: bool = False  # the file has no answers, which is not the same as empty ones

    def notes(self) -> list[str]:
        wanted = {*self.profile.thresholds, *(name for case, _ in self.questions for name in case.thresholds)}
        unchecked = sorted(wanted - {OVERALL, *(metric.name for metric in self.metrics)})
        left_out = [f"Thresholds were not checked for {', '.join(unchecked)}, which this run leaves out."]
        return [*self.dataset.notes, *(left_out if unchecked else ())]


def plan_run(profile: Profile, options: Options, dataset: Dataset | None = None) -> Plan:
    if dataset is None:
        path = options.dataset or profile.dataset
        if path is None:
            raise InputError(f"The profile `{profile.name}` names no golden set. Add `dataset`, or pass --dataset.")
        dataset = load_dataset(golden_source(path, profile.langfuse), profile.reading, answered=profile.sut is None)
    cases = _select(dataset, options)
    asked = _metrics_asked_for(profile, options, cases)
    optional = [] if REPHRASE_FIDELITY.name in asked else [REPHRASE_FIDELITY.name]
    metrics = tuple(built_in(name) or custom_metric(name, profile.custom[name]) for name in asked + optional)
    retrieval_only = profile.sut is None and any(case.recorded is None for case in cases)
    if retrieval_only:
        cases = _with_recorded_retrieval(dataset, cases, metrics)
    seen: Counter[str] = Counter()
    questions = []
    for case in cases * (profile.repeats if profile.sut else 1):
        questions.append((case.model_copy(update={"recorded": None}) if profile.sut else case, seen[case.id]))
        seen[case.id] += 1
    return Plan(profile, options, dataset, tuple(questions), metrics, frozenset(optional), retrieval_only)


def _with_recorded_retrieval(dataset: Dataset, cases: list[Case], metrics: tuple[Metric, ...]) -> list[Case]:
    """A file with no answers can still be scored on what was retrieved."""
    # Precision turns to the answer only where there is no reference.
    exempt = CONTEXT_PRECISION if all(case.references for case in cases) else None
    needing = [metric.name for metric in metrics if metric.reads_response and metric is not exempt]
    has_retrieval = any(case.extra.keys() & _RETRIEVAL for case in cases)
    if needing or not has_retrieval:
        other_cure = f", leave out {', '.join(needing)} with --metrics," if has_retrieval else ","
        raise InputError(
            f"{dataset.name} has no recorded answers, and there is no system to ask. Add a `response` column"
            f"{other_cure} or use `ragmeter run` with a [sut] section in the profile. {' '.join(dataset.notes)}".strip()
        )
    return [
        case.model_copy(
            update={
                "recorded": Answer.model_validate({name: case.extra.get(name) for name in _RETRIEVAL}),
                "extra": {name: value for name, value in case.extra.items() if name not in _RETRIEVAL},
            }
        )
        for case in cases
    ]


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


def describe(
    plan: Plan, judge: dict[str, JsonValue], index: dict[str, JsonValue], flow_run_id: str | None
) -> Provenance:
    metrics = {
        metric.name: MetricVersion(version=metric.version, lower_is_better=metric.lower_is_better)
        for metric in plan.metrics
    }
    return Provenance(
        ragmeter_version=version("ragmeter"),
        dataset=plan.dataset.name,
        dataset_hash=plan.dataset.hash,
        metrics={OVERALL: MetricVersion(version=OVERALL_VERSION)} | metrics,
        options=plan.options,
        git_commit=_git_commit(),
        profile=plan.profile.model_dump(mode="json"),
        judge=judge,
        formulas=plan.profile.scoring.formulas(),
        index=index,
        flow_run_id=flow_run_id,
    )


def _git_commit() -> str | None:
    """The commit of the working directory, which in CI is that of the system under test."""
    try:
        found = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return found.stdout.strip() if found.returncode == 0 else None
