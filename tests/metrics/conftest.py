import pytest

import ragmeter as api


@pytest.fixture
def score_rows(judge):
    """Scores rows with the loopback judge, whose rules are in doubles/judge.py."""

    def score(rows, metrics=None, **profile):
        endpoint = {"base_url": judge.base_url, "model": "rules"}
        rows = [{"user_input": "Which ports are open?"} | row for row in rows]
        return api.score(
            rows, metrics=metrics, profile={"judge": endpoint, "embeddings": endpoint} | profile, cache=False
        )

    return score


@pytest.fixture
def score_one(score_rows):
    """One row's score on one metric."""
    return lambda metric, profile=None, **row: score_rows([row], [metric], **profile or {}).rows[0].scores[metric]
