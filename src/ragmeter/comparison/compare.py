"""Compares candidates with a base: the figures, then the verdict."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ragmeter.comparison.comparability import require_comparable, require_same_digests
from ragmeter.comparison.pairing import Pairs, match_questions, pair_scores
from ragmeter.comparison.sides import Side, assumed_directions
from ragmeter.config.profile import Profile
from ragmeter.config.sections import GateSettings
from ragmeter.dataset.names import known_metric
from ragmeter.errors import InputError
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.overall import OVERALL
from ragmeter.metrics.rephrase_fidelity import REPHRASE_FIDELITY
from ragmeter.metrics.settings import ScoringSettings, Weights
from ragmeter.models.comparisons import (
    Comparison,
    Contrast,
    MetricComparison,
    Move,
    PassFail,
    ScoredAnswer,
    SideSummary,
    Unpaired,
)
from ragmeter.stats.paired import Difference, by_category, paired_difference, pass_flips
from ragmeter.stats.sample import TIE
from ragmeter.stats.verdict import COVERAGE_FLOOR, Decision, Evidence, Rule, decide_among
from ragmeter.store.comparisons import comparison_changes
from ragmeter.store.store import Store
from ragmeter.utils.text import count, suggestion

_MOVES_KEPT = 10
_ROUNDING = 0.001  # of scores in a file
# These stop applying where retrieval misses or the system declines. Another metric scores that, so it is no gap.
_LAPSE_SHOWS_IN = {
    "context_utilization": "context_recall",
    "noise_sensitivity": "faithfulness",
    "self_knowledge": "faithfulness",
}


@dataclass(frozen=True)
class _Paired:
    base: Side
    candidate: Side
    pairs: dict[str, Pairs]
    lower_is_better: frozenset[str]
    unpaired: list[Unpaired]
    notes: list[str]


def compare_and_store(sides: Sequence[Side], gate: GateSettings, profile: Profile, store: Store) -> list[Comparison]:
    """The first side is the base. Comparing files alone leaves no trace."""
    comparisons = compare_many(sides[0], sides[1:], gate, profile.scoring)
    if any(side.run for side in sides):
        store.write([change for comparison in comparisons for change in comparison_changes(comparison)])
        store.load()
    return comparisons


def compare_many(
    base: Side, candidates: Sequence[Side], gate: GateSettings, scoring: ScoringSettings
) -> list[Comparison]:
    """Each candidate against the base, with Holm's correction across them."""
    everyone = [_pair(base, candidate, scoring) for candidate in candidates]
    rule = Rule(gate.policy, _primary(everyone, gate), gate.alpha, gate.min_gain, gate.margin, gate.tolerance)
    differences = [_differences(paired, gate) for paired in everyone]
    evidence = []
    for paired, found in zip(everyone, differences, strict=True):
        deciding = [name for name in paired.pairs if _role(name, rule, gate) != "reported"]
        coverage = {name: _coverage(name, paired.pairs[name], deciding, rule) for name in deciding}
        evidence.append(Evidence({name: found[name] for name in deciding if name in found}, coverage))
    return [
        _comparison(paired, found, _apply_floors_and_guards(decision, paired, rule, gate), rule, gate, scoring)
        for paired, found, decision in zip(everyone, differences, decide_among(evidence, rule), strict=True)
    ]


def _pair(base: Side, candidate: Side, scoring: ScoringSettings) -> _Paired:
    if base.run and candidate.run:
        require_comparable(base.run, candidate.run.provenance)
    if not (base.measured_here and candidate.measured_here):
        require_same_digests(f"{base.name} and {candidate.name}", base.digests, candidate.digests)
    shared = [name for name in candidate.metrics if name in base.metrics]
    if not shared:
        raise InputError(
            f"{base.name} has {', '.join(base.metrics)}, and {candidate.name} has {', '.join(candidate.metrics)}: "
            "no metric is in both. Give the same metric the same name."
        )
    # A run and its export know which way its metrics run, and another file can only guess.
    declared = [side for side in (base, candidate) if side.measured_here or side.digests]
    lower = frozenset[str]().union(*(side.lower_is_better for side in declared or (base, candidate)))
    notes = [
        *base.notes,
        *candidate.notes,
        *_notes(base, candidate, shared),
        *assumed_directions(() if declared else shared, lower),
    ]
    own = candidate.measured_here or base.measured_here
    weights = (Weights.model_validate(own.provenance.formulas.get("weights", {})) if own else scoring.weights).parts()
    if not (base.measured_here and candidate.measured_here):
        weights = _known_parts((base, candidate), weights, shared)
    if OVERALL not in shared and len(weights := weights or {name: 1.0 for name in shared if name not in lower}) > 1:
        total = sum(weights.values())
        formula = " + ".join(f"{weight / total:.3g} × {name}" for name, weight in weights.items())
        notes.append(f"No overall score was given on both sides, so it is {formula}.")
        base, candidate, shared = _with_overall(base, weights), _with_overall(candidate, weights), [OVERALL, *shared]
    matches, unmatched = match_questions(base, candidate)
    if not matches:
        raise InputError(
            f"No question of {base.name} pairs with one of {candidate.name}. Pairs need the same id or wording, "
            "and the same reference. Score both systems on one golden set."
        )
    pairs, unscored = pair_scores(matches, {name: float(name in lower) for name in shared}, weights.keys())
    pairs = {name: paired for name, paired in pairs.items() if paired.eligible}
    return _Paired(base, candidate, pairs, lower, unmatched + unscored, notes)


def _with_overall(side: Side, weights: dict[str, float]) -> Side:
    def completed(answer: ScoredAnswer) -> ScoredAnswer:
        values = {name: value for name, value in answer.values.items() if name != OVERALL}
        if parts := [name for name in weights if name in values]:
            terms = [weights[name] * value for name in parts if (value := values[name]) is not None]
            values[OVERALL] = sum(terms) / sum(weights[name] for name in parts) if len(terms) == len(parts) else None
        return replace(answer, values=values)

    return replace(side, answers=tuple(map(completed, side.answers)))


def _known_parts(sides: Sequence[Side], weights: dict[str, float], shared: list[str]) -> dict[str, float]:
    """A file may just not show a part of its overall score. So one side's part counts only if the sums prove it."""
    common = {name: weight for name, weight in weights.items() if name in shared}
    if common == weights or all(_adds_up(side, common) for side in sides):
        return common
    return weights if all(_adds_up(side, weights) for side in sides) else common


def _adds_up(side: Side, weights: dict[str, float]) -> bool:
    """Whether the side's overall scores are what these weights make of its other scores."""
    gaps = [
        None if (made := remade.values.get(OVERALL)) is None else abs(made - given)
        for answer, remade in zip(side.answers, _with_overall(side, weights).answers, strict=True)
        if answer.case.answerable and (given := answer.values.get(OVERALL)) is not None
    ]
    return bool(gaps) and all(gap is not None and gap <= _ROUNDING for gap in gaps)


def _notes(base: Side, candidate: Side, shared: list[str]) -> Iterator[str]:
    for side in (base, candidate):
        if alone := [name for name in side.metrics if name not in shared and name != OVERALL]:
            yield f"Not compared, since only {side.name} has them: {', '.join(alone)}."
        if failures := _failures(side):
            yield f"The system failed on {count(failures, 'row')} of {side.name}. Those count as the worst score."
    before, now = base.measured_here, candidate.measured_here
    if not (before and now):
        if not (base.digests and candidate.digests):
            yield "Scores from a file do not say what made them. The verdict holds only if one judge scored both sides."
        return
    models = [run.provenance.judge_facts.get("models") for run in (before, now)]
    if all(models) and models[0] != models[1]:
        yield f"The judge answered as {models[0]} for the base, and as {models[1]} for the candidate."
    if before.run_id == now.run_id:
        yield "Both sides are the same run."


def _primary(everyone: Sequence[_Paired], gate: GateSettings) -> str:
    shared = [name for name in everyone[0].pairs if all(name in paired.pairs for paired in everyone)]
    if not shared:
        raise InputError("No metric applies to any question of both sides. `ragmeter show RUN` says why.")
    asked = gate.metric if gate.metric is None or gate.metric in shared else known_metric(gate.metric) or gate.metric
    for name in (asked, *(gate.guardrails or ())):
        if name is not None and name not in shared:
            raise InputError(f"The two sides have no scores for `{name}` to compare. {suggestion(name, shared)}")
    if asked or OVERALL in shared:
        return asked or OVERALL
    return only_primary(shared, everyone[0].lower_is_better)


def only_primary(metrics: Sequence[str], lower: Collection[str]) -> str:
    """The primary where there is no overall score, if only one metric could be meant."""
    chosen = [name for name in metrics if name != REPHRASE_FIDELITY.name] or metrics
    rising = [name for name in chosen if name not in lower]
    if len(choices := [name for name in chosen if name in Weights.model_fields] or rising or chosen) > 1:
        raise InputError(
            "There is no overall score. Name the primary with `metric` under [gate], or with --metric in `compare`: "
            f"{', '.join(chosen)}."
        )
    return choices[0]


def _role(name: str, rule: Rule, gate: GateSettings) -> str:
    if name == rule.primary:
        return "primary"
    # A candidate may add or drop its rephraser, and that must not keep it from shipping.
    guards = name != REPHRASE_FIDELITY.name if gate.guardrails is None else name in gate.guardrails
    return "guardrail" if guards else "reported"


def _coverage(name: str, pairs: Pairs, deciding: Sequence[str], rule: Rule) -> float:
    if name != rule.primary and _LAPSE_SHOWS_IN.get(name) in deciding:
        return len(pairs.cases) / both if (both := pairs.eligible - pairs.one_sided) else 1.0
    return pairs.coverage


def _differences(paired: _Paired, gate: GateSettings) -> dict[str, Difference]:
    return {
        name: paired_difference(
            pairs.base, pairs.candidate, pairs.groups, lower_is_better=name in paired.lower_is_better, alpha=gate.alpha
        )
        for name, pairs in paired.pairs.items()
        if pairs.cases
    }


def _apply_floors_and_guards(decision: Decision, paired: _Paired, rule: Rule, gate: GateSettings) -> Decision:
    """What holds whatever the base did."""
    candidate = paired.candidate
    for name, floor in gate.floors.items():
        lower = name in paired.lower_is_better
        mean = _own_mean(candidate, name, worst=float(lower))
        if mean is None and decision.verdict == "ship":
            decision = Decision("inconclusive", f"{name} has a floor, but too few of the candidate's rows were scored.")
        if mean is not None and (mean - floor if lower else floor - mean) > TIE:
            return Decision(
                "shelve", f"{name} is {mean:.3f}, {'over its limit' if lower else 'under its floor'} of {floor:g}."
            )
    before, now = (_failures(side) / len(side.answers) for side in (paired.base, candidate))
    if decision.verdict == "ship" and now > max(before, 1 - COVERAGE_FLOOR) + TIE:
        return Decision("inconclusive", f"The candidate failed on {now:.0%} of its rows, and the base on {before:.0%}.")
    if decision.verdict == "ship" and rule.policy == "improve" and _won_by_declining(paired, rule):
        return Decision("inconclusive", f"{rule.primary} is better only on account of questions that were declined.")
    return decision


def _won_by_declining(paired: _Paired, rule: Rule) -> bool:
    """A refusal is brief and harmless. Built-in metrics allow for that, and a user's own may not."""
    pairs, lower = paired.pairs[rule.primary], rule.primary in paired.lower_is_better
    if rule.primary == OVERALL or built_in(rule.primary):
        return False
    earned = [
        before if more * (before - after if lower else after - before) > 0 else after
        for before, after, more in zip(pairs.base, pairs.candidate, pairs.more_declined, strict=True)
    ]
    if earned == pairs.candidate:
        return False
    rest = paired_difference(pairs.base, earned, pairs.groups, lower_is_better=lower, alpha=rule.alpha)
    return not (rest.p_value < rule.alpha and rest.gain_interval[0] > 0)


def _own_mean(side: Side, metric: str, worst: float) -> float | None:
    """Over all of a side's questions, paired or not."""
    by_question: dict[str, list[float]] = {}
    for answer in side.answers:
        if metric in answer.values:
            value = worst if answer.system_failed else answer.values[metric]
            by_question.setdefault(answer.case.id, []).extend([] if value is None else [value])
    means = [sum(values) / len(values) for values in by_question.values() if values]
    return sum(means) / len(means) if means and len(means) >= COVERAGE_FLOOR * len(by_question) - TIE else None


def _failures(side: Side) -> int:
    return sum(answer.system_failed for answer in side.answers)


def _comparison(
    paired: _Paired,
    differences: dict[str, Difference],
    decision: Decision,
    rule: Rule,
    gate: GateSettings,
    scoring: ScoringSettings,
) -> Comparison:
    own = paired.candidate.measured_here
    pass_mark = own.summary.pass_mark if own and own.summary else scoring.pass_mark
    metrics = {}
    for name, pairs in paired.pairs.items():
        lower = name in paired.lower_is_better
        fields: dict[str, Any] = {"role": _role(name, rule, gate), "lower_is_better": lower, "coverage": pairs.coverage}
        if name in differences:
            fields |= _figures(differences[name]) | _breakdown(pairs, lower, pass_mark, gate.alpha)
        metrics[name] = MetricComparison(**fields)
    worsened, improved = _moves(paired.pairs[rule.primary], rule.primary in paired.lower_is_better)
    return Comparison(
        **asdict(decision),
        policy=rule.policy,
        alpha=rule.alpha,
        min_gain=rule.min_gain,
        margin=rule.margin,
        primary=rule.primary,
        base=_side_summary(paired.base),
        candidate=_side_summary(paired.candidate),
        metrics=metrics,
        worsened=worsened,
        improved=improved,
        unpaired=tuple(paired.unpaired),
        notes=tuple(paired.notes),
    )


def _figures(found: Difference) -> dict[str, Any]:
    return {name: getattr(found, name) for name in Contrast.model_fields if name != "ci"} | {
        "ci": (found.low, found.high)
    }


def _breakdown(pairs: Pairs, lower: bool, pass_mark: float, alpha: float) -> dict[str, Any]:
    passes = (
        [value <= pass_mark + TIE if lower else value >= pass_mark - TIE for value in values]
        for values in (pairs.base, pairs.candidate)
    )
    categories = [case.category for case in pairs.cases]
    found = by_category(pairs.base, pairs.candidate, categories, pairs.groups, lower_is_better=lower, alpha=alpha)
    return {
        "mcnemar": PassFail(**asdict(pass_flips(next(passes), next(passes), pairs.groups))),
        "categories": {name: Contrast(**_figures(difference)) for name, difference in found.items()},
    }


def _moves(pairs: Pairs, lower: bool) -> tuple[tuple[Move, ...], tuple[Move, ...]]:
    gains = [
        (before - after if lower else after - before) for before, after in zip(pairs.base, pairs.candidate, strict=True)
    ]

    def furthest(sign: int) -> tuple[Move, ...]:
        moved = sorted((at for at, gain in enumerate(gains) if sign * gain > TIE), key=lambda at: -sign * gains[at])
        return tuple(
            Move(id=case.id, user_input=case.user_input, base=pairs.base[at], candidate=pairs.candidate[at])
            for at in moved[:_MOVES_KEPT]
            for case in [pairs.cases[at]]
        )

    return furthest(-1), furthest(1)


def _side_summary(side: Side) -> SideSummary:
    return SideSummary(
        name=side.name,
        run_id=side.run.run_id if side.run else None,
        questions=len({answer.case.id for answer in side.answers}),
        system_failures=_failures(side),
    )
