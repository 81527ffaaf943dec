"""Decides whether sources bear out claims."""

from ragmeter.judge.embedded.nli import NliModel
from ragmeter.judge.embedded.vectors import VectorModel
from ragmeter.judge.interface import AskSupport
from ragmeter.records import Verdict
from ragmeter.sentences import split_sentences


def check_support(request: AskSupport, nli: NliModel, vectors: VectorModel) -> tuple[Verdict, ...]:
    units = [(at, text) for at, source in enumerate(request.sources) for text in split_sentences(source) or [source]]
    cosines = vectors.embed(request.claims) @ vectors.embed([text for _, text in units]).T
    verdicts = []
    for claim, row in zip(request.claims, cosines, strict=True):
        near = [units[at] for at in (-row).argsort()[:2]]
        found = nli.infer([(text, claim) for _, text in near])
        if sources := {at for (at, _), one in zip(near, found, strict=True) if one.entailment > 0.5}:
            verdicts.append(
                Verdict(claim=claim, verdict="supported", reason="Entailed.", sources=tuple(sorted(sources)))
            )
        elif found[0].contradiction > 0.9:
            verdicts.append(Verdict(claim=claim, verdict="contradicted", reason=near[0][1], sources=(near[0][0],)))
        else:
            verdicts.append(Verdict(claim=claim, verdict="absent", reason="No source says this."))
    return tuple(verdicts)
