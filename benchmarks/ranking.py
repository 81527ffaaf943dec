"""Holds the ranking metrics against trec_eval's own test output, query by query.

python benchmarks/ranking.py FOLDER    a folder with trec_eval's qrels.test, results.test and out.test.aq
"""

import sys
from collections import defaultdict
from pathlib import Path

import ragmeter

CUTS = (5, 10, 15, 20, 30, 100, 200, 500, 1000)
NAMES = {"map": "map", "mrr": "recip_rank"} | {f"hit@{k}": f"success_{k}" for k in (1, 5, 10)}
for ours, theirs in (("precision", "P"), ("recall", "recall"), ("ndcg", "ndcg_cut")):
    NAMES |= {f"{ours}@{k}": f"{theirs}_{k}" for k in CUTS}


def lines(path):
    return [line.split() for line in path.read_text().splitlines()]


def main(folder):
    relevant, found = defaultdict(list), defaultdict(list)
    for query, _, document, grade in lines(folder / "qrels.test"):
        if int(grade) > 0:
            relevant[query].append(document)
    for query, _, document, _, score, _ in lines(folder / "results.test"):
        found[query].append((float(score), document))
    # trec_eval ranks by score, and breaks ties by the document's name, descending.
    ranked = {query: [document for _, document in sorted(scored, reverse=True)] for query, scored in found.items()}
    rows = [{"id": q, "user_input": q, "expected_ids": relevant[q], "retrieved_ids": ranked[q]} for q in ranked]
    result = ragmeter.score(rows, metrics=list(NAMES), cache=False)

    values = {(NAMES[name], row.id): row.scores[name].value for row in result.rows for name in NAMES}
    values |= {(theirs, "all"): result.metrics[ours].mean for ours, theirs in NAMES.items()}
    expected = {(name, query): value for name, query, value in lines(folder / "out.test.aq")}
    wrong = {key: (value, expected[key]) for key, value in values.items() if f"{value:.4f}" != expected[key]}
    print(*(f"{name} {result.metrics[name].mean:.4f}" for name in ("map", "mrr", "precision@10", "ndcg@10")), sep=", ")
    print(f"{len(values) - len(wrong)} of {len(values)} values match to four places.", wrong or "")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
