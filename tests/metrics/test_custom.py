import pytest

from ragmeter import InputError
from ragmeter.metrics.custom import custom_metric
from ragmeter.metrics.settings import CustomMetricSettings


def test_a_criterion_is_rated_on_its_rubric_and_a_refusal_earns_nothing(score_rows):
    rows = [{"response": text} for text in ("Port one, says the manual.", "Port one.", "I don't know the manual.")]
    result = score_rows(rows, ["cites"], custom={"cites": {"criterion": "It cites the manual"}})
    assert [row.scores["cites"].value for row in result.rows] == [1, 0, 0]


@pytest.mark.parametrize(
    ("body", "status", "value", "reason"),
    [
        ("return len(row['response']) < 10", "scored", 1, None),
        ("return 0.25, 'Too terse.'", "scored", 0.25, "Too terse."),
        ("return None", "not_applicable", None, "returned None"),
        ("return 3", "failed", None, "returned 3"),
        ("return float('nan')", "failed", None, "returned nan"),
        ("return '1'", "failed", None, "returned '1'"),
        ("raise KeyError('x')", "failed", None, "raised KeyError"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_is_a_metric(score_one, tmp_path, kind, body, status, value, reason):
    (tmp_path / "own.py").write_text(f"{kind} brief(row):\n    {body}\n")
    score = score_one("brief", {"custom": {"brief": {"function": f"{tmp_path}/own.py:brief"}}}, response="Port one.")
    assert (score.status, score.value) == (status, value)
    assert (reason or "") in (score.reason or "")


def test_the_content_is_the_version(tmp_path):
    def version(**settings):
        return custom_metric("own", CustomMetricSettings(**settings)).version

    for name, limit in (("a", 1), ("b", 1), ("c", 2)):
        (tmp_path / f"{name}.py").write_text(f"LIMIT = {limit}\ndef own(row): return len(row) < LIMIT\n")
    a, b, c = (version(function=f"{tmp_path}/{name}.py:own") for name in "abc")
    assert a == b != c
    assert (
        version(criterion="Polite") == version(criterion="Polite") != version(criterion="Polite", rubric=("no", "yes"))
    )


def test_the_version_of_a_wrapped_function_covers_the_file_that_wraps_it(tmp_path):
    versions = set()
    for limit in (1, 2):
        path = tmp_path / f"limit_{limit}.py"
        path.write_text(f"import functools, operator\nown = functools.partial(operator.lt, {limit})\n")
        versions.add(custom_metric("own", CustomMetricSettings(function=f"{path}:own")).version)
    assert len(versions) == 2


def test_a_criterion_needs_an_llm(score_rows):
    with pytest.raises(InputError, match="needs an LLM"):
        score_rows([{"response": "Yes."}], judge={}, custom={"polite": {"criterion": "It is polite"}})


@pytest.mark.parametrize("given", [{"criterion": "It is polite"}, {"function": "own:polite"}])
def test_a_metric_is_read_back_from_a_stored_profile(given):
    settings = CustomMetricSettings(**given)
    assert CustomMetricSettings.model_validate(settings.model_dump(mode="json")) == settings
