"""Pairs the questions of two sides, and says why some do not pair."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ragmeter.comparison.sides import Question, Side, questions_of
from ragmeter.metrics.overall import OVERALL
from ragmeter.models.comparisons import Unpaired
from ragmeter.models.rows import Case

Match = tuple[Question, Question]

_EXPECTATIONS = {"references": "Its reference changed.", "expected_ids": "Its expected ids changed."}
_NOT_APPLICABLE = "The metric does not apply to the {}'s answer."
_FAILED = "The {}'s score failed, or is missing."


@dataclass
class Pairs:
    """One metric. `eligible` counts the matched questions to which it applies on either side."""

    cases: list[Case] = field(default_factory=list)
    base: list[float] = field(default_factory=list)
    candidate: list[float] = field(default_factory=list)
    eligible: int = 0
    one_sided: int = 0  # of those, where it applies to one side's answer only
    more_declined: list[float] = field(default_factory=list)  # the candidate's share of refusals, less the base's

    @property
    def coverage(self) -> float:
        return len(self.cases) / self.eligible if self.eligible else 1.0

    @property
    def groups(self) -> list[str | None] | None:
        groups = [case.group for case in self.cases]
        return groups if any(groups) else None


def match_questions(base: Side, candidate: Side) -> tuple[list[Match], list[Unpaired]]:
    """By id, and failing that by wording, since one file may have ids and the other none, or other ones."""
    left, right = questions_of(base), questions_of(candidate)
    matches = [
        (left.pop(key), right.pop(key)) for key in list(left) if key in right and _same_wording(left[key], right[key])
    ]
    by_wording = defaultdict(list)
    for key, question in right.items():
        by_wording[question.wording].append(key)
    for key, question in list(left.items()):
        if (wording := question.wording) and by_wording[wording]:
            matches.append((left.pop(key), right.pop(by_wording[wording].pop(0))))
    unpaired = [
        _unpaired(question.case, "The question was reworded." if key in right else "Only the base has it.")
        for key, question in left.items()
    ]
    unpaired += [_unpaired(right[key].case, "Only the candidate has it.") for key in right if key not in left]
    # A file that leaves a column out has not changed it.
    known = [name for name in _EXPECTATIONS if all(_states(side, name) for side in (base, candidate))]
    kept = []
    for match in matches:
        if changed := [name for name in known if _expected(match[0], name) != _expected(match[1], name)]:
            unpaired.append(_unpaired(match[1].case, _EXPECTATIONS[changed[0]]))
        else:
            kept.append(match)
    return kept, unpaired


def _states(side: Side, name: str) -> bool:
    return side.measured_here is not None or any(getattr(answer.case, name) for answer in side.answers)


def _expected(question: Question, name: str) -> set[str]:
    return {" ".join(text.split()) for answer in question.answers for text in getattr(answer.case, name)}


def _same_wording(base: Question, candidate: Question) -> bool:
    if (base.case.user_input, base.case.history) == (candidate.case.user_input, candidate.case.history):
        return True
    return base.wording is None or candidate.wording in (None, base.wording)


def pair_scores(
    matches: Sequence[Match], worst: Mapping[str, float], parts: Collection[str]
) -> tuple[dict[str, Pairs], list[Unpaired]]:
    """`worst` has each metric's worst score, and `parts` the metrics on which `overall` may rest."""
    pairs = {name: Pairs() for name in worst}
    unpaired = []
    for base, candidate in matches:
        case = _described(base.case, candidate.case)
        reasons = defaultdict(list)
        more_declined = _declined_share(candidate) - _declined_share(base) if case.answerable else 0.0
        for name, paired in pairs.items():
            before, after = _mean(base, name, worst[name]), _mean(candidate, name, worst[name])
            if before == after == _NOT_APPLICABLE:
                continue
            paired.eligible += 1
            paired.one_sided += _NOT_APPLICABLE in (before, after)
            if isinstance(before, str):
                reasons[before.format("base")].append(name)
            elif isinstance(after, str):
                reasons[after.format("candidate")].append(name)
            elif name == OVERALL and len(_parts(base, parts) | _parts(candidate, parts)) > 1:
                reasons["Its overall scores rest on different metrics."].append(name)
            else:
                paired.more_declined.append(more_declined)
                paired.cases.append(case)
                paired.base.append(before)
                paired.candidate.append(after)
        unpaired += [_unpaired(case, reason, names) for reason, names in reasons.items()]
    return pairs, unpaired


def _mean(question: Question, metric: str, worst: float) -> float | str:
    """The mean of the repeats, or why there is none. A failure of the system is its worst score."""
    values = [
        worst if answer.system_failed else answer.values[metric]
        for answer in question.answers
        if metric in answer.values
    ]
    scored = [value for value in values if value is not None]
    if 2 * len(scored) < len(values):
        return _FAILED  # the few repeats that were scored may be the easy ones
    return sum(scored) / len(scored) if scored else _NOT_APPLICABLE


def _declined_share(question: Question) -> float:
    return sum(answer.declined for answer in question.answers) / len(question.answers)


def _parts(question: Question, parts: Collection[str]) -> set[frozenset[str]]:
    return {
        frozenset(answer.values.keys() & parts if answer.case.answerable else ())
        for answer in question.answers
        if not answer.system_failed
    }


def _described(base: Case, candidate: Case) -> Case:
    """The candidate's case, with what only the base's file tells."""
    told = {
        name: value
        for name in ("user_input", "category", "group")
        if not getattr(candidate, name) and (value := getattr(base, name))
    }
    return candidate.model_copy(update=told) if told else candidate


def _unpaired(case: Case, reason: str, metrics: Sequence[str] = ()) -> Unpaired:
    return Unpaired(id=case.id, user_input=case.user_input, reason=reason, metrics=tuple(metrics))
