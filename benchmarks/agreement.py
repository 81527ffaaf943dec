"""How well a judge agrees with people, on four public sets, beside baselines that need no judge.

    python benchmarks/agreement.py DATA_FOLDER [--profile P] [--sets a,b] [--no-cache]

DATA_FOLDER, or `labelled` within it, holds ragtruth_qa.jsonl, mtrag.jsonl, nq301.jsonl and ragchecker_pairs.jsonl.
Their rows are recorded answers with a `group` and `labels`. A pair has `response_a`, `response_b` and people's
`preference_b_over_a` instead. Scores come from `ragmeter.score`, so they are the ones that users get.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

import ragmeter
from ragmeter.stats.agreement import auc

RESAMPLES = 2000
GIVEN_TO_THE_JUDGE = ("user_input", "history", "reference", "response", "retrieved_contexts")


def accuracy(scores, labels):
    return np.mean((scores >= 0.5) == labels)


def pearson(differences, preferences):
    return np.corrcoef(differences, preferences)[0, 1] if differences.std() and preferences.std() else None


def area(scores, labels):
    return auc(scores.tolist(), (labels == 1).tolist())


@dataclass(frozen=True)
class LabelledSet:
    title: str
    metric: str
    measure: str
    statistic: Callable
    target: float
    published: tuple[str, str] | None = None  # another judge's name, and the field with its scores


SETS = {
    "ragtruth_qa": LabelledSet("RAGTruth QA", "faithfulness", "AUC", area, 0.80),
    "mtrag": LabelledSet("MTRAG", "faithfulness", "AUC", area, 0.87, ("ragas", "published_ragas_faithfulness")),
    "nq301": LabelledSet(
        "NQ301", "answer_correctness", "accuracy at 0.5", accuracy, 0.80, ("GPT-4", "published_gpt4_verdict")
    ),
    "ragchecker_pairs": LabelledSet("RAGChecker", "answer_correctness", "Pearson of differences", pearson, 0.42),
}


def words(text):
    return re.findall(r"\w+", text.casefold())


def word_overlap(answer, metric):
    """The share of the answer's words that the chunks hold, or its F1 in words with the nearest reference."""
    said = words(answer["response"])
    if metric == "faithfulness":
        known = set(words(" ".join(answer["retrieved_contexts"])))
        return sum(word in known for word in said) / max(1, len(said))
    references = [answer["reference"]] if isinstance(answer["reference"], str) else answer["reference"]
    wanted = [set(words(reference)) for reference in references]
    return max(2 * len(set(said) & each) / max(1, len(set(said)) + len(each)) for each in wanted)


def interval(statistic, scores, labels, groups):
    """The 95% percentile interval, from resampling whole groups."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    draws = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    samples = (np.concatenate([members[group] for group in draw]) for draw in draws)
    figures = [figure for rows in samples if (figure := statistic(scores[rows], labels[rows])) is not None]
    return np.percentile(figures, [2.5, 97.5])


def measure(labelled, rows, profile, cache):
    paired = "response_a" in rows[0]
    answers = [row | {"response": row[f"response_{side}"]} for row in rows for side in "ab"] if paired else rows
    cases = [
        {"id": str(number)} | {field: answer[field] for field in GIVEN_TO_THE_JUDGE if field in answer}
        for number, answer in enumerate(answers)
    ]
    started = time.process_time()
    result = ragmeter.score(cases, metrics=[labelled.metric], profile=profile, cache=cache)
    seconds = time.process_time() - started
    judged = {row.id: row.scores[labelled.metric].value for row in result.rows}
    lengths = np.array([len(words(answer["response"])) for answer in answers], dtype=float)
    columns = {
        "judge": np.array([judged[case["id"]] for case in cases], dtype=float),  # NaN where it gave no score
        "word overlap": np.array([word_overlap(answer, labelled.metric) for answer in answers]),
        "length (shorter wins)": -lengths if paired else 1 - rankdata(lengths) / len(lengths),
    }
    if paired:
        columns = {name: scores[1::2] - scores[::2] for name, scores in columns.items()}
    if labelled.published:
        name, field = labelled.published
        columns[f"{name}, as published"] = np.array([row.get(field) for row in rows], dtype=float)
    labels = np.array(
        [np.mean(row["preference_b_over_a"] if paired else row["labels"][labelled.metric]) for row in rows]
    )
    groups = np.array([row["group"] for row in rows])

    scored = ~np.isnan(columns["judge"])
    print(f"\n{labelled.title}: {labelled.metric}, {labelled.measure}")
    print(f"  {scored.sum()} of {len(rows)} rows scored, in {len(set(groups[scored]))} groups", end="")
    print("" if cache else f"; {seconds / len(answers):.2f} s of CPU an answer")
    for name, scores in columns.items():
        kept = scored & ~np.isnan(scores)
        figure = labelled.statistic(scores[kept], labels[kept]) if kept.any() else None
        if figure is None:
            print(f"  {name:<22} no figure")
            continue
        low, high = interval(labelled.statistic, scores[kept], labels[kept], groups[kept])
        remark = f"  on {kept.sum()} rows" if kept.sum() < len(rows) else ""
        if name == "judge":
            outcome = "met" if figure >= labelled.target else f"missed by {labelled.target - figure:.3f}"
            remark += f"  target {labelled.target:.2f}: {outcome}"
        print(f"  {name:<22} {figure:6.3f}  [{low:.3f}, {high:.3f}]{remark}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--profile", help="a profile with a [judge]; without it, the embedded judge")
    parser.add_argument("--sets", default=",".join(SETS), help="from: %(default)s")
    parser.add_argument("--no-cache", action="store_true", help="judge afresh, and print the CPU time")
    arguments = parser.parse_args()
    folder = arguments.data / "labelled" if (arguments.data / "labelled").is_dir() else arguments.data
    paths = {name: folder / f"{name}.jsonl" for name in arguments.sets.split(",")}
    for name, path in paths.items():
        if name not in SETS:
            parser.error(f"`{name}` is no set. Choose from: {', '.join(SETS)}.")
        if not path.is_file():
            parser.error(f"{path} does not exist.")
    try:
        for name, path in paths.items():
            with path.open(encoding="utf-8") as lines:
                rows = [json.loads(line) for line in lines if line.strip()]
            measure(SETS[name], rows, arguments.profile, cache=not arguments.no_cache)
    except ragmeter.RagmeterError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
