"""A run's random sample, and what a labeller is shown of each row."""

from collections.abc import Sequence
from typing import NamedTuple

from ragmeter.calibration.verdicts import scored
from ragmeter.errors import InputError
from ragmeter.metrics.overall import OVERALL
from ragmeter.records import Row
from ragmeter.run.records import Run
from ragmeter.text import digest, suggestion


class Ask(NamedTuple):
    """A question to the labeller. Yes is always the good verdict."""

    words: str
    needs_reference: bool = False


_ASKS = {  # the first that a run has is the default
    "faithfulness": Ask("Do the chunks support all that the answer says? A refusal fails."),
    "answer_correctness": Ask("Is the answer correct, going by the reference?", True),
    "context_recall": Ask("Do the chunks hold what the reference says?", True),
    "answer_relevancy": Ask("Does the answer address the question, right or wrong? A refusal fails."),
    "context_precision": Ask("Do the chunks that help to answer come first?", True),
    "context_relevance": Ask("Is most of the chunks' text needed for the reference?", True),
    "context_utilization": Ask("Does the answer use what the chunks hold of the reference?", True),
    "noise_sensitivity": Ask("Is the answer free of claims from the chunks that the reference lacks?", True),
    "self_knowledge": Ask("Are the answer's correct claims all found in the chunks?", True),
    "abstention": Ask("Did the system answer if the question is answerable, and decline if it is not?"),
    "rephrase_fidelity": Ask("Does the rephrased query ask the same as the question, with no chatter?"),
    OVERALL: Ask("Is this a good answer, all in all?", True),
}


def asks(run: Run) -> dict[str, Ask]:
    """The metrics that a judge scored in this run."""
    own = {
        name: Ask(f"Does the answer meet this criterion? {custom['criterion']}", "reference" in custom["uses"])
        for name, custom in run.provenance.section("custom").items()
        if custom.get("criterion")
    }
    metrics = run.summary.metrics if run.summary else {}
    return {name: ask for name, ask in (_ASKS | own).items() if name in metrics and metrics[name].scored}


def require_judged(run: Run) -> None:
    if run.summary is None:
        raise InputError(f"Run {run.run_id} is {run.status}, so rows are missing. Finish it with `run --resume`.")
    if not run.provenance.judge or not asks(run):
        raise InputError(f"No judge scored run {run.run_id} here. Name a run of `ragmeter run` or `ragmeter score`.")


def choose_metric(run: Run, metric: str | None) -> str:
    known = asks(run)
    if metric is not None and metric not in known:
        raise InputError(f"The judge scored no row of run {run.run_id} on `{metric}`. {suggestion(metric, known)}")
    return metric or next(iter(known))


def draw(run_id: str, rows: Sequence[Row], metric: str) -> list[Row]:
    """The scored rows in random order, so that the first n are a random sample for any n.

    The run's id is the seed. Nobody can shop for a sample, and the next run does not draw the rows just mended.
    """
    return sorted((row for row, _ in scored(rows, metric)), key=lambda row: digest([run_id, row.position]))


def shown(row: Row, metric: str, ask: Ask) -> dict[str, str]:
    """A row's texts by heading. Nothing that the judge said is among them."""
    case, answer = row.case, row.answer
    texts = {
        "history": "\n".join(f"{turn.role}: {turn.content}" for turn in case.history),
        "question": case.user_input,
        "rephrased query": (answer.rephrased_query or "") if metric == "rephrase_fidelity" else "",
        "answerable": "no" if not case.answerable else "yes" if metric == "abstention" else "",
        "reference": "\nor: ".join(case.references) if ask.needs_reference else "",
    }
    chunks = {f"chunk {number}": text for number, text in enumerate(answer.retrieved_contexts or (), 1)}
    return {heading: text for heading, text in texts.items() if text} | {"answer": answer.response} | chunks
